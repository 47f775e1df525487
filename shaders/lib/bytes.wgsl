// Words that hold four bytes, as `dot4I8Packed` takes them.

// The codes of `bits` bits that lie `phase` codes up in each byte, less a zero point, as signed
// bytes. They are moved up by 128 meanwhile, so that no byte borrows from the next.
fn centred_bytes(word: u32, phase: u32, bits: u32, zero: u32) -> u32 {
    let codes = (word >> (phase * bits)) & (((1u << bits) - 1u) * 0x01010101u);
    return (codes + (0x80u - zero) * 0x01010101u) ^ 0x80808080u;
}
