// Ends every pass. A pass that the driver cuts short leaves the count behind the host's.

@group(0) @binding(0) var<storage, read_write> passes: u32;

@compute @workgroup_size(1)
fn main() {
    passes += 1u;
}
