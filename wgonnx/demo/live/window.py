"""Turns the mouse into ink, and ink into frames. The model's results never leave the device."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import wgonnx
from wgonnx import demo
from wgonnx.demo.live import layout
from wgonnx.demo.live.pad import Pad
from wgonnx.demo.live.painter import Painter

TITLE = "wgonnx: draw a digit"
LEFT_BUTTON, RIGHT_BUTTON = 1, 2
OUTPUTS = [*(panel.source for panel in layout.MAPS), layout.BARS.source]
MADE_UP_CAPABILITIES = {
    "usages": 16,  # RENDER_ATTACHMENT alone. Real surfaces can be copied to or from as well.
    "formats": ["bgra8unorm-srgb", "bgra8unorm"],
    "present_modes": ["fifo"],
}


class Live:
    """The demo, on any canvas of the rendercanvas package."""

    def __init__(self, canvas: Any, session: wgonnx.Session) -> None:
        self.pad = Pad(layout.PAD.side)
        self._canvas, self._session = canvas, session
        self._pen: tuple[float, float] | None = None
        """Where it is, while it is down."""
        self._arrays: dict[str, wgonnx.Array] | None = None
        """What the panels show; None when the ink has changed."""

        self._context = canvas.get_wgpu_context()
        try:
            texture_format = self._context.get_preferred_format(session.device.adapter)
        except RuntimeError as error:
            raise _cannot_draw(session) from error
        if _is_out_of_reach(self._context, session.device.adapter):
            raise _cannot_draw(session)
        # The shader's colours are in sRGB already, and must not be converted again.
        texture_format = texture_format.removesuffix("-srgb")
        self._context.configure(device=session.device, format=texture_format)
        self._painter = Painter(session.device, texture_format, session.adapter)
        canvas.add_event_handler(self._on_pointer, "pointer_down", "pointer_move")
        canvas.add_event_handler(self._on_key, "key_down")
        canvas.request_draw(self._draw)

    def _on_pointer(self, event: Mapping[str, Any]) -> None:
        place = layout.on_pad(event["x"], event["y"], *self._canvas.get_logical_size())
        if event["event_type"] == "pointer_down":
            self._pen = None
        if RIGHT_BUTTON in event["buttons"]:
            self._clear()
        elif LEFT_BUTTON in event["buttons"]:
            self.pad.stroke(self._pen or place, place)
            self._pen = place
            self._outdate()

    def _on_key(self, event: Mapping[str, Any]) -> None:
        if event["key"] == " ":
            self._clear()
        elif event["key"] == "Escape":
            self._canvas.close()

    def _clear(self) -> None:
        self.pad.clear()
        self._outdate()

    def _outdate(self) -> None:
        self._arrays = None
        self._canvas.request_draw()

    def _draw(self) -> None:
        if self._arrays is None:
            results = self._session.run({"image": self.pad.image()}, OUTPUTS, keep=True)
            ink = wgonnx.Array(self.pad.ink, device=self._session.device)
            self._arrays = {"ink": ink, **results}
        # The model has an opinion even of an empty pad, but it is not worth announcing.
        panels = [p for p in layout.PANELS if p != layout.ANSWER or self.pad.ink.any()]
        buffers = {name: array.buffer for name, array in self._arrays.items()}
        self._painter.paint(self._context.get_current_texture(), panels, buffers)


def show() -> None:
    """Open a window, and return when it is closed."""
    _require_display()
    from rendercanvas.glfw import RenderCanvas, loop

    session = wgonnx.Session(demo.MODEL)
    size = (layout.WIDTH, layout.HEIGHT)
    canvas = RenderCanvas(size=size, title=TITLE, max_fps=60, present_method="screen")
    _live = Live(canvas, session)  # The canvas may hold its handlers weakly.
    loop.run()


def _is_out_of_reach(context: Any, adapter: Any) -> bool:
    """Whether the adapter has no way to present to the window, so that trying would abort.

    wgpu-py hides that behind made-up capabilities, which only its private parts show.
    """
    try:
        capabilities = context._wgpu_context._get_capabilities(adapter)
    except AttributeError:  # An offscreen canvas has no surface.
        return False
    return all(capabilities.get(name) == value for name, value in MADE_UP_CAPABILITIES.items())


def _cannot_draw(session: wgonnx.Session) -> wgonnx.DeviceError:
    return wgonnx.DeviceError(
        f"{session.adapter} cannot draw on this display.\n"
        "  `wgonnx devices` lists the other adapters, and WGPU_ADAPTER_NAME picks one."
    )


def _require_display() -> None:
    """Without one, rendercanvas would go on to use a window that does not exist, and crash."""
    import glfw

    with warnings.catch_warnings(record=True, action="always") as complaints:
        if glfw.init() and glfw.get_platform() != glfw.PLATFORM_NULL:
            return
    reason = "".join(f"\n  GLFW says: {complaint.message}" for complaint in complaints)
    raise wgonnx.DeviceError(
        f"the live window needs a display, and there is none. `wgonnx demo` needs none.{reason}"
    )
