// What is left after a division. A remainder has the sign of the dividend, and a modulo that of
// the divisor. For integers, a divisor of zero leaves zero.

// Exact, by long division of the mantissas: a - b * trunc(a / b) is far off for large quotients.
fn remainder_f32(a: f32, b: f32) -> f32 {
    let bits = vec2u(bitcast<u32>(a), bitcast<u32>(b)) & vec2u(0x7fffffffu);
    if (bits.x >= 0x7f800000u || bits.y > 0x7f800000u || bits.y == 0u) {
        return not_a_number();
    }
    if (bits.x < bits.y) {
        return a;
    }
    let exponent = max(bits >> vec2u(23u), vec2u(1u));
    let mantissa = bits - ((exponent - vec2u(1u)) << vec2u(23u));
    var gap = exponent.x - exponent.y;
    var rest = (mantissa.x << (gap % 8u)) % mantissa.y;
    for (; gap >= 8u; gap -= 8u) {
        rest = (rest << 8u) % mantissa.y;
    }
    return copy_sign(fenced(f32(rest) * 0x1p-23f) * bitcast<f32>(exponent.y << 23u), a);
}

fn modulo_f32(a: f32, b: f32) -> f32 {
    let rest = remainder_f32(a, b);
    let opposed = (bitcast<i32>(rest) ^ bitcast<i32>(b)) < 0 && (bitcast<u32>(rest) << 1u) != 0u;
    return copy_sign(select(rest, rest + b, opposed), b);
}

// OpenGL takes the operands of % as unsigned.
fn remainder_i32(a: i32, b: i32) -> i32 {
    return select(a - b * (a / b), 0, b == 0 || b == -1);
}

fn modulo_i32(a: i32, b: i32) -> i32 {
    let rest = remainder_i32(a, b);
    return select(rest, rest + b, rest != 0 && (rest ^ b) < 0);
}

fn remainder_u32(a: u32, b: u32) -> u32 {
    return a % max(b, 1u);
}

fn remainder_u64(a: vec2u, b: vec2u) -> vec2u {
    return select(subtract_64(a, multiply_64(b, divide_u64(a, b))), b, all(b == vec2u()));
}

fn remainder_i64(a: vec2u, b: vec2u) -> vec2u {
    let rest = remainder_u64(abs_i64(a), abs_i64(b));
    return select(rest, negate_64(rest), is_negative_64(a));
}

fn modulo_i64(a: vec2u, b: vec2u) -> vec2u {
    let rest = remainder_i64(a, b);
    return select(rest, add_64(rest, b), any(rest != vec2u()) && is_negative_64(rest ^ b));
}
