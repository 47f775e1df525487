"""The half of check_fxc.py that runs on Windows. shader_check.py describes the exchange."""

import json
import sys

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras


def main() -> None:
    """Make a DX12 pipeline of each source and print the result."""
    set_instance_extras(backends=["DX12"])
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    for source in json.load(sys.stdin):
        complaint = None
        try:
            stage = {"module": device.create_shader_module(code=source), "entry_point": "main"}
            device.create_compute_pipeline(layout="auto", compute=stage)
        except wgpu.GPUError as error:
            complaint = str(error)
        print("result", json.dumps(complaint), flush=True)


if __name__ == "__main__":
    main()
