"""Pictures of more than eight bits keep their depth."""

import struct
import zlib

import av
import numpy as np
import pytest
from PIL import Image

from wgonnx.cli.images import read_image
from wgonnx.model import ValueInfo

pytestmark = pytest.mark.filterwarnings("error")

GREY = np.array([[0, 1000, 4095]])
DEEP = np.array([[[1, 258, 65535], [40000, 7, 513], [3, 2, 1]]])


def fed(path, channels=1, dtype=np.float32):
    shape = (1, 3) if channels == 1 else (1, 3, 1, 3)
    pixels = read_image(path, ValueInfo("x", np.dtype(dtype), shape), shape, [0], [1])
    return pixels if channels == 1 else pixels.transpose(0, 2, 3, 1)


def png(values, kind):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 1, 16, kind, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(b"\0" + values.astype(">u2").tobytes()))
    return b"\x89PNG\r\n\x1a\n" + head + rows + chunk(b"IEND", b"")


def tiff(data, bits, form=1, photometric=1):
    tags = {256: 3, 257: 1, 258: bits, 262: photometric, 273: 8, 279: len(data), 339: form}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + len(data))
    return head + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def colour_tiff(compression):
    frame = av.VideoFrame.from_ndarray(DEEP.astype(np.uint16), format="rgb48le")
    encoder = av.CodecContext.create("tiff", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 3, 1, "rgb48le"
    encoder.options = {"compression_algo": compression}
    return b"".join(map(bytes, encoder.encode(frame)))


ALPHA = np.array([[[65535], [65535], [0]]])
FILES = {
    "12-bit PGM": (b"P5 3 1 4095\n" + GREY.astype(">u2").tobytes(), GREY / 4095),
    "plain PGM": (b"P2 3 1 4095\n0 1000\n4095\n", GREY / 4095),
    "16-bit PGM": (b"P5 3 1 65535\n" + (GREY * 16).astype(">u2").tobytes(), GREY * 16 / 65535),
    "16-bit PPM": (b"P6 3 1 65535\n" + DEEP.astype(">u2").tobytes(), DEEP / 65535),
    "grey PNG": (png(DEEP[..., 0], 0), DEEP[..., 0] / 65535),
    "colour PNG": (png(DEEP, 2), DEEP / 65535),
    "grey PNG with alpha": (
        png(np.dstack([DEEP[..., 0], ALPHA]), 4),
        [[1 / 65535, 40000 / 65535, 1]],
    ),
    "colour PNG with alpha": (png(np.dstack([DEEP, ALPHA]), 6), np.where(ALPHA, DEEP / 65535, 1)),
    "12-bit TIFF": (tiff(bytes.fromhex("0003e8fff000"), 12), GREY / 4095),
    "16-bit TIFF": (tiff((GREY * 16).astype("<u2").tobytes(), 16), GREY * 16 / 65535),
    "negative TIFF": (tiff((GREY * 16).astype("<u2").tobytes(), 16, 1, 0), 1 - GREY * 16 / 65535),
    "32-bit TIFF": (tiff((GREY << 20).astype("<u4").tobytes(), 32), GREY / 4096),
    "float TIFF": (tiff(np.float32([-0.25, 0.5, 300]).tobytes(), 32, 3), [[-0.25, 0.5, 300]]),
    "colour TIFF": (colour_tiff("raw"), DEEP / 65535),
    "compressed TIFF": (colour_tiff("lzw"), DEEP / 65535),
}


@pytest.mark.parametrize(("content", "wanted"), FILES.values(), ids=FILES)
def test_a_picture_is_scaled_by_its_own_range(tmp_path, content, wanted):
    (tmp_path / "a").write_bytes(content)
    got = fed(tmp_path / "a", 3 if np.ndim(wanted) == 3 else 1)
    np.testing.assert_allclose(got.reshape(np.shape(wanted)), wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "message", "wanted"),
    [
        (png(GREY, 0), "could hold 65535, .* reaches only 4095", GREY / 65535),
        (
            tiff((GREY - 5).astype("<i2").tobytes(), 16, 2),
            "signed integers, of -5 to 4090",
            GREY - 5,
        ),
        (tiff(GREY.astype("<i4").tobytes(), 32, 2), "signed integers", GREY),
    ],
    ids=["narrow", "int16", "int32"],
)
def test_a_range_in_doubt_is_announced(tmp_path, content, message, wanted):
    (tmp_path / "a").write_bytes(content)
    with pytest.warns(RuntimeWarning, match=message):
        np.testing.assert_allclose(fed(tmp_path / "a"), wanted, rtol=1e-6)


def test_integer_inputs_get_as_many_levels_as_they_hold(tmp_path):
    (tmp_path / "a").write_bytes(FILES["12-bit PGM"][0])
    assert fed(tmp_path / "a", dtype=np.uint16).tolist() == GREY.tolist()
    assert fed(tmp_path / "a", dtype=np.uint8).tolist() == [[0, 62, 255]]


def test_a_deep_picture_is_resized_and_given_its_channels(tmp_path):
    Image.fromarray(np.full((8, 40), 40_001, np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_allclose(fed(tmp_path / "a.png", 3), np.full((1, 1, 3, 3), 40_001 / 65535))
