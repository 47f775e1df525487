"""The only user of wgpu: adapters, the device, its buffers, and the recording of commands."""
