"""Draws the panels straight from buffers on the device."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import wgpu
from numpy.typing import NDArray

from wgonnx.demo.live import layout, lettering
from wgonnx.demo.live.layout import Panel
from wgonnx.wgsl.library import SHADERS

BACKGROUND = (0.055, 0.063, 0.086, 1)
_OVER = {"src_factor": "one", "dst_factor": "one-minus-src-alpha", "operation": "add"}
_PANEL = struct.Struct("4f2f2f2I2f")
"""The shader's struct Panel."""


class Painter:
    def __init__(self, device: wgpu.GPUDevice, texture_format: str, adapter: str) -> None:
        self._device = device
        both = wgpu.ShaderStage.VERTEX | wgpu.ShaderStage.FRAGMENT
        fragment = wgpu.ShaderStage.FRAGMENT
        self._bindings = device.create_bind_group_layout(
            entries=[
                {"binding": 0, "visibility": both, "buffer": {"type": "uniform"}},
                {"binding": 1, "visibility": fragment, "buffer": {"type": "read-only-storage"}},
                {"binding": 2, "visibility": fragment, "texture": {}},
                {"binding": 3, "visibility": fragment, "sampler": {}},
            ]
        )
        self._pipelines = self._create_pipelines(texture_format)
        self._sheet = self._upload(lettering.sheet(adapter)).create_view()
        self._sampler = device.create_sampler(min_filter="linear", mag_filter="linear")
        self._uniforms = {
            panel: device.create_buffer(size=_PANEL.size, usage="UNIFORM|COPY_DST")
            for panel in layout.PANELS
        }

    def paint(
        self, target: wgpu.GPUTexture, panels: Iterable[Panel], buffers: Mapping[str, Any]
    ) -> None:
        """Submit one frame, in which each panel shows the buffer that it names."""
        point = layout.zoom(target.width, target.height)
        view = (layout.WIDTH, layout.HEIGHT, target.width / point, target.height / point)
        attachment = {"view": target.create_view(), "load_op": "clear", "store_op": "store"}
        encoder = self._device.create_command_encoder()
        frame = encoder.begin_render_pass(
            color_attachments=[{**attachment, "clear_value": BACKGROUND}]
        )
        for panel in panels:
            box = (panel.left, panel.top, panel.width, panel.height)
            facts = _PANEL.pack(*box, *view, panel.columns, panel.side, panel.midtone, point)
            self._device.queue.write_buffer(self._uniforms[panel], 0, facts)
            frame.set_pipeline(self._pipelines[panel.shader])
            frame.set_bind_group(0, self._bind(panel, buffers[panel.source]))
            frame.draw(4)
        frame.end()
        self._device.queue.submit([encoder.finish()])

    def _bind(self, panel: Panel, values: wgpu.GPUBuffer) -> wgpu.GPUBindGroup:
        resources = (self._uniforms[panel], values, self._sheet, self._sampler)
        entries = [{"binding": n, "resource": resource} for n, resource in enumerate(resources)]
        return self._device.create_bind_group(layout=self._bindings, entries=entries)

    def _create_pipelines(self, texture_format: str) -> dict[str, wgpu.GPURenderPipeline]:
        source = (SHADERS / "demo" / "live.wgsl").read_text(encoding="utf-8")
        module = self._device.create_shader_module(label="live", code=source)
        bindings = self._device.create_pipeline_layout(bind_group_layouts=[self._bindings])
        target = {"format": texture_format, "blend": {"color": _OVER, "alpha": _OVER}}
        return {
            name: self._device.create_render_pipeline(
                label=name,
                layout=bindings,
                vertex={"module": module, "entry_point": "corners"},
                primitive={"topology": "triangle-strip"},
                fragment={"module": module, "entry_point": name, "targets": [target]},
            )
            for name in {panel.shader for panel in layout.PANELS}
        }

    def _upload(self, picture: NDArray[np.uint8]) -> wgpu.GPUTexture:
        height, width = picture.shape
        size, usage = (width, height, 1), "TEXTURE_BINDING|COPY_DST"
        texture = self._device.create_texture(size=size, format="r8unorm", usage=usage)
        rows = {"bytes_per_row": width}
        self._device.queue.write_texture({"texture": texture}, picture, rows, size)
        return texture
