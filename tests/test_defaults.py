"""The table of defaults by GPU."""

import pytest

from wgonnx.kernels.defaults import TABLE, defaults_for
from wgonnx.kernels.tiles import tiles
from wgonnx.tensor import Target


@pytest.mark.parametrize(
    ("adapter", "entry"),
    [
        ("AMD Radeon Graphics (RADV NAVI31) (Vulkan, discrete GPU)", 0),
        ("Radeon RX 580 Series (Vulkan, discrete GPU)", 0),
        ("NVIDIA GeForce RTX 4060 Laptop GPU (Vulkan, discrete GPU)", 1),
        ("Quadro P1000 (Vulkan, discrete GPU)", 1),
        ("Intel(R) Iris(R) Xe Graphics (Vulkan, integrated GPU)", 2),
        ("Apple M3 Pro (Metal, integrated GPU)", 3),
        ("Qualcomm(R) Adreno(TM) X1-85 GPU (Vulkan, integrated GPU)", 4),
    ],
)
def test_a_large_product_takes_the_largest_tile_that_its_gpu_holds(adapter, entry):
    target = Target(adapter=adapter)
    assert defaults_for(target) is TABLE[entry]
    assert tiles(target, 1, 2048, 2048, 2048)[0].sums == TABLE[entry].sums
