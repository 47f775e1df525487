"""`wgonnx demo --live`: strokes go in, and the pixels that come out are held against the model."""

import os
import shutil
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import onnx
import pytest
from PIL import ImageGrab
from rendercanvas.offscreen import RenderCanvas

import wgonnx
from cli_support import refusal
from support import Counting, ort_oracle
from wgonnx import demo
from wgonnx.demo.live import layout, window
from wgonnx.demo.live.layout import BARS, PAD

STROKES = {
    1: [[(0.52, 0.2), (0.48, 0.8)]],
    4: [[(0.38, 0.2), (0.28, 0.55), (0.74, 0.55)], [(0.62, 0.22), (0.6, 0.82)]],
    7: [[(0.27, 0.27), (0.72, 0.27), (0.45, 0.82)]],
}
COMMAND = [sys.executable, "-m", "wgonnx", "demo", "--live"]
WINNER, TRACK, CARD = (255, 168, 84), (42, 46, 60), (27, 30, 40)
TRACK_LEFT, TRACK_WIDTH = BARS.left + 34, 124
PATIENCE = 120
"""Seconds. Only a failure takes that long."""


def in_window(x, y):
    return PAD.left + x * PAD.width, PAD.top + y * PAD.height


def bars_of(picture):
    """The pixels along each digit's bar."""
    heights = [BARS.top + 25 + 30 * digit for digit in range(10)]
    return picture[heights, TRACK_LEFT : TRACK_LEFT + TRACK_WIDTH, :3].astype(int)


def winners(picture):
    return np.flatnonzero((abs(bars_of(picture) - WINNER) <= 1).all(2).mean(1) > 0.6).tolist()


def part(picture, panel):
    return picture[panel.top : panel.top + panel.height, panel.left : panel.left + panel.width, :3]


class Offscreen:
    def __init__(self, size=(layout.WIDTH, layout.HEIGHT), **options):
        self.canvas = RenderCanvas(size=size, **options)
        self.live = window.Live(self.canvas, wgonnx.Session(demo.MODEL))

    def send(self, kind, **fields):
        self.canvas.submit_event({"event_type": kind, "modifiers": (), **fields})
        self.canvas._process_events()  # An offscreen canvas has no loop to do that.

    def point(self, kind, x, y, *buttons):
        self.send(f"pointer_{kind}", x=x, y=y, buttons=buttons)

    def write(self, digit):
        for first, *rest in STROKES[digit]:
            self.point("move", *in_window(*first))
            self.point("down", *in_window(*first), window.LEFT_BUTTON)
            for place in rest:
                self.point("move", *in_window(*place), window.LEFT_BUTTON)

    def picture(self):
        return np.array(self.canvas.draw())


@pytest.mark.parametrize("digit", STROKES)
def test_the_picture_shows_what_the_model_computes(digit):
    screen = Offscreen()
    screen.picture()
    screen.write(digit)
    picture = screen.picture()
    model = onnx.load(demo.MODEL)
    model.graph.output.extend(onnx.ValueInfoProto(name=panel.source) for panel in layout.MAPS)
    probabilities, *layers = ort_oracle(model).run(None, {"image": screen.live.pad.image()})

    assert winners(picture) == [digit]
    lengths = (abs(bars_of(picture) - TRACK).sum(2) > 60).mean(1)
    np.testing.assert_allclose(lengths, probabilities[0], atol=2 / TRACK_WIDTH)
    inner = np.s_[10:-10, 10:-10]  # Clear of the round corners.
    ink = np.interp(part(picture, PAD)[..., 0], [CARD[0], 255], [0, 1])
    np.testing.assert_allclose(ink[inner], screen.live.pad.ink[inner], atol=0.01)
    for panel, [maps] in zip(layout.MAPS, layers, strict=True):
        pitch = panel.width // panel.columns
        tiles = part(picture, panel).sum(2).reshape(-1, pitch, panel.columns, pitch).swapaxes(1, 2)
        centres = (1.5 + (np.arange(panel.side) + 0.5) * (pitch - 3) / panel.side).astype(int)
        brightness = tiles[:, :, centres[:, None], centres].reshape(maps.shape)
        assert np.corrcoef(brightness.flat, (maps / (maps + panel.midtone)).flat)[0, 1] > 0.98


def test_nothing_is_read_back_and_the_model_runs_only_for_new_ink():
    with Counting() as drawing:
        screen = Offscreen()
        pictures = []
        for step in range(40):
            screen.point("move", *in_window(0.5, 0.1 + step / 50), window.LEFT_BUTTON)
            if step % 4 == 0:
                pictures.append(screen.picture())
    assert drawing["dispatches"] > 0
    assert drawing["readbacks"] == 0
    for panel in (*layout.MAPS, BARS):
        assert len({part(picture, panel).tobytes() for picture in pictures[:5]}) == 5

    screen.picture()
    with Counting() as idle:
        screen.point("move", *in_window(0.2, 0.2))
        screen.picture()
    assert not idle.counts


def test_clearing_and_quitting():
    screen = Offscreen()
    blank = screen.picture()
    for clear in (
        lambda: screen.send("key_down", key=" "),
        lambda: screen.point("down", 0, 0, window.RIGHT_BUTTON),
    ):
        screen.write(7)
        assert winners(screen.picture()) == [7]
        clear()
        np.testing.assert_array_equal(screen.picture(), blank)
    screen.send("key_down", key="Escape")
    assert screen.canvas.get_closed()


@pytest.mark.parametrize(
    ("size", "ratio", "place"), [((600, 900), 1, (150, 440)), ((900, 200), 2, (330, 80))]
)
def test_ink_appears_under_the_pointer_in_a_window_of_any_shape(size, ratio, place):
    screen = Offscreen(size, pixel_ratio=ratio)
    screen.point("down", *place, window.LEFT_BUTTON)
    rows, columns = np.nonzero(screen.picture().min(2) == 255)
    np.testing.assert_allclose([columns.mean() / ratio, rows.mean() / ratio], place, atol=1)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "glfw", None)
    assert 'pip install "wgonnx[live]"' in refusal("demo", "--live")


def test_an_adapter_that_cannot_reach_the_display():
    canvas = mock.Mock()
    canvas.get_wgpu_context().get_preferred_format.side_effect = RuntimeError("no capabilities")
    with pytest.raises(wgonnx.DeviceError, match="cannot draw on this display"):
        window.Live(canvas, wgonnx.Session(demo.MODEL))


def test_a_surface_for_which_wgpu_makes_up_capabilities_is_never_configured():
    canvas = mock.Mock()
    context = canvas.get_wgpu_context()
    # What wgpu-py 0.33 reports for OpenGL on Xvfb, just before it aborts.
    context._wgpu_context._get_capabilities.return_value = {
        "usages": 16,
        "formats": ["bgra8unorm-srgb", "bgra8unorm"],
        "alpha_modes": ["opaque"],
        "present_modes": ["fifo"],
    }
    with pytest.raises(wgonnx.DeviceError, match="cannot draw on this display"):
        window.Live(canvas, wgonnx.Session(demo.MODEL))
    context.configure.assert_not_called()


def with_display(name, folder):
    """Wayland finds its default display in XDG_RUNTIME_DIR, so that is replaced too."""
    kept = {key: os.environ[key] for key in os.environ.keys() - {"DISPLAY", "WAYLAND_DISPLAY"}}
    display = {"DISPLAY": name, "XDG_SESSION_TYPE": "x11"} if name else {}
    return {**kept, **display, "XDG_RUNTIME_DIR": str(folder)}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display(tmp_path):
    variables = with_display(None, tmp_path)
    outcome = subprocess.run(COMMAND, env=variables, capture_output=True, text=True, check=False)
    assert outcome.returncode == 1
    assert "error: the live window needs a display" in outcome.stderr


@pytest.fixture
def display():
    # Without -noreset, Xvfb restarts after each screenshot and drops whoever connects just then.
    command = ["Xvfb", "-noreset", "-displayfd", "1", "-nolisten", "tcp"]
    command += ["-screen", "0", "1280x640x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.mark.skipif(not all(map(shutil.which, ["Xvfb", "xdotool"])), reason="needs Xvfb, xdotool")
def test_a_real_window(display, tmp_path):
    variables = with_display(display, tmp_path)

    def xdotool(*words):
        subprocess.run(["xdotool", *map(str, words)], env=variables, timeout=PATIENCE, check=True)

    def wait_for(sight):
        deadline = time.monotonic() + PATIENCE
        while not sight(np.array(ImageGrab.grab(xdisplay=display))):
            if program.poll() is not None:
                complaint = program.stderr.read()
                assert "cannot draw on this display" in complaint, complaint
                pytest.skip("this adapter cannot draw on Xvfb")
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def is_inked(x, y):
        return lambda picture: picture[y, x].min() == 255

    # With no window manager, the window opens in the corner and takes the keys under the pointer.
    program = subprocess.Popen(COMMAND, env=variables, stderr=subprocess.PIPE, text=True)
    try:
        wait_for(lambda picture: (bars_of(picture)[:, -10] == TRACK).all())
        for number, place in enumerate(STROKES[7][0]):
            x, y = map(round, in_window(*place))
            xdotool("mousemove", x, y, *([] if number else ["mousedown", 1]))
            wait_for(is_inked(x, y))
        xdotool("mouseup", 1)
        wait_for(lambda picture: winners(picture) == [7])
        xdotool("key", "Escape")
        assert program.wait(PATIENCE) == 0
    finally:
        program.kill()
        program.communicate()
