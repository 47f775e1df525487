// Rounding to the floats of 8 bits and fewer. The results are held as float32.

// Ties go to even. Below the least normal number, values are multiples of `step`.
fn round_minifloat(x: f32, kept: u32, step: f32, steps_per_unit: f32) -> f32 {
    let subnormal = copy_sign(round(x * steps_per_unit) * step, x);
    return select(round_mantissa(x, kept), subnormal, abs(x) < step * f32(1u << kept));
}

// What is past `largest` becomes `beyond`, and keeps its sign.
fn overflow_to(x: f32, largest: f32, beyond: f32) -> f32 {
    return select(x, copy_sign(beyond, x), abs(x) > largest && !is_nan(x));
}

fn without_negative_zero(x: f32) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(x), 0u, bitcast<u32>(x) == 0x80000000u));
}

fn without_nan(x: f32) -> f32 {
    return select(x, from_bits(0x80000000u), is_nan(x));
}

// Rounds to a power of two, upwards if adding `nudge` carries out of the mantissa. The least
// result, 2^-127, is subnormal in float32 and would not survive arithmetic, so this uses bits.
fn round_e8m0(x: f32, nudge: u32, saturate: bool) -> f32 {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let least = 0x400000u;
    let largest = 0x7f000000u;
    let inside = clamp(bits, least, largest);
    let carried = inside + select(nudge, nudge / 2u, inside < 2u * least);
    let rounded = bitcast<f32>(max(carried & 0x7f800000u, least));
    return select(rounded, not_a_number(), is_nan(x) || (!saturate && inside != bits));
}
