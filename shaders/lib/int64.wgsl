// 64-bit integers as vec2u(low word, high word), in two's complement.

fn add_64(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn subtract_64(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn negate_64(a: vec2u) -> vec2u {
    return subtract_64(vec2u(), a);
}

// The whole product of two words, from their 16-bit halves.
fn multiply_wide(a: u32, b: u32) -> vec2u {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

fn multiply_64(a: vec2u, b: vec2u) -> vec2u {
    return multiply_wide(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x);
}

fn is_negative_64(a: vec2u) -> bool {
    return a.y >= 0x80000000u;
}

fn abs_i64(a: vec2u) -> vec2u {
    return select(a, negate_64(a), is_negative_64(a));
}

fn less_u64(a: vec2u, b: vec2u) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn less_i64(a: vec2u, b: vec2u) -> bool {
    return less_u64(a ^ vec2u(0u, 0x80000000u), b ^ vec2u(0u, 0x80000000u));
}

fn min_i64(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, less_i64(b, a));
}

fn max_i64(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, less_i64(a, b));
}

fn min_u64(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, less_u64(b, a));
}

fn max_u64(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, less_u64(a, b));
}

// Long division, bit by bit, unless both fit in a word. Dividing by zero gives zero.
fn divide_u64(a: vec2u, b: vec2u) -> vec2u {
    if (all(b == vec2u())) {
        return vec2u();
    }
    if ((a.y | b.y) == 0u) {
        return vec2u(a.x / b.x, 0u);
    }
    var quotient = a;
    var rest = vec2u();
    for (var bit = 0u; bit < 64u; bit++) {
        let overflows = is_negative_64(rest);
        rest = add_64(rest, rest) | vec2u(quotient.y >> 31u, 0u);
        quotient = add_64(quotient, quotient);
        if (overflows || !less_u64(rest, b)) {
            rest = subtract_64(rest, b);
            quotient |= vec2u(1u, 0u);
        }
    }
    return quotient;
}

fn divide_i64(a: vec2u, b: vec2u) -> vec2u {
    let quotient = divide_u64(abs_i64(a), abs_i64(b));
    return select(quotient, negate_64(quotient), is_negative_64(a ^ b));
}

fn i32_to_64(a: i32) -> vec2u {
    return vec2u(u32(a), u32(a >> 31u));
}

fn u64_to_f32(a: vec2u) -> f32 {
    if (a.y == 0u) {
        return f32(a.x);
    }
    // Keep the top 32 bits, and mark whether any below them are set, so as to round only once.
    let spare = countLeadingZeros(a.y);
    let top = (a.y << spare) | ((a.x >> 1u) >> (31u - spare));
    return ldexp(f32(top | u32((a.x << spare) != 0u)), 32 - i32(spare));
}

fn i64_to_f32(a: vec2u) -> f32 {
    let magnitude = u64_to_f32(abs_i64(a));
    return select(magnitude, -magnitude, is_negative_64(a));
}

// Truncates towards zero.
fn f32_to_64(a: f32) -> vec2u {
    let high = floor(abs(a) * 0x1p-32f);
    let magnitude = vec2u(u32(abs(a) - high * 0x1p+32f), u32(high));
    return select(magnitude, negate_64(magnitude), a < 0.0);
}

// Wraps around. A negative exponent gives the truncated reciprocal.
fn power_i64(base: vec2u, exponent: vec2u) -> vec2u {
    var product = vec2u(1u, 0u);
    var square = base;
    var rest = abs_i64(exponent);
    for (; any(rest != vec2u()); rest = shift_right_u64(rest, vec2u(1u, 0u))) {
        product = select(product, multiply_64(product, square), (rest.x & 1u) != 0u);
        square = multiply_64(square, square);
    }
    let vanishes = is_negative_64(exponent) && any(abs_i64(base) != vec2u(1u, 0u));
    return select(product, vec2u(), vanishes);
}

// WGSL takes a shift's count modulo 32. In these, 64 or more shifts everything out.
fn shift_left_64(a: vec2u, count: vec2u) -> vec2u {
    let n = count.x % 32u;
    let near = vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n)));
    let shifted = select(near, vec2u(0u, near.x), count.x >= 32u);
    return select(shifted, vec2u(), count.x >= 64u || count.y != 0u);
}

fn shift_right_u64(a: vec2u, count: vec2u) -> vec2u {
    let n = count.x % 32u;
    let near = vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n);
    let shifted = select(near, vec2u(near.y, 0u), count.x >= 32u);
    return select(shifted, vec2u(), count.x >= 64u || count.y != 0u);
}

fn shift_right_i64(a: vec2u, count: vec2u) -> vec2u {
    let fill = vec2u(0u - (a.y >> 31u));
    return shift_right_u64(a ^ fill, count) ^ fill;
}
