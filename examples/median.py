"""An operator of your own, with a WGSL kernel: the 3 x 3 median filter, which ONNX lacks.

    python examples/median.py
    wgonnx infer MODEL --ops examples/median.py ...

docs/extending.md explains it.
"""

from pathlib import Path

import numpy as np
import onnx

import wgonnx
from wgonnx.extend import Out, Tensor, launch, op, require

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "example" : 1]>
despeckle (uint8[n, c, h, w] picture) => (float[n, c, h, w] clean) {
    pixels = Cast<to = 1>(picture)
    median = example.MedianFilter(pixels)
    white = Constant<value = float {255}>()
    clean = Div(median, white)
}"""


@op(domain="example")
def MedianFilter(x: Tensor) -> Tensor:
    require(x.rank >= 2, "it takes images, with a height and a width")
    require(x.dtype.kind == "f", f"it takes floats, not {x.dtype}")
    height, width = x.shape[-2:]
    planes = x.reshape([-1, height, width])
    median = launch(
        Path(__file__).with_name("median.wgsl"),
        items=x.size,
        image=planes,
        median=Out(planes.shape, x.dtype),
        height=height,
        width=width,
    )
    return median.reshape(x.shape)


def main() -> None:
    picture = np.full((1, 1, 48, 64), 51, np.uint8)
    picture[..., 2::5, 2::7] = 255
    session = wgonnx.Session(onnx.parser.parse_model(MODEL), ops=[MedianFilter])
    clean = session.run({"picture": picture})["clean"]
    print(f"White specks: {(picture == 255).sum()} before, {(clean > 0.5).sum()} after")
    print(session.profile({"picture": picture}))


if __name__ == "__main__":
    main()
