// The bits of a float64, whose value a shader holds as float32.

fn f64_bits_of(x: f32) -> vec2u {
    let bits = bitcast<u32>(x);
    let magnitude = bits & 0x7fffffffu;
    let rebiased = (magnitude >> 3u) + select(896u << 20u, 1792u << 20u, magnitude >= 0x7f800000u);
    let wide = select(vec2u(bits << 29u, rebiased), vec2u(), magnitude < 0x800000u);
    return wide | vec2u(0u, bits & 0x80000000u);
}

fn f64_from_bits(bits: vec2u) -> f32 {
    let high = bits.y & 0x7fffffffu;
    let truncated = ((high - (896u << 20u)) << 3u) | (bits.x >> 29u);
    let carry = ((bits.x & 0x1fffffffu) + 0x0fffffffu + (truncated & 1u)) >> 29u;
    var magnitude = select(truncated + carry, 0u, high < (897u << 20u));
    magnitude = select(magnitude, 0x7f800000u, high >= (1151u << 20u));
    magnitude = select(magnitude, 0x7fc00000u, (high | min(bits.x, 1u)) > 0x7ff00000u);
    return bitcast<f32>(magnitude | (bits.y & 0x80000000u));
}
