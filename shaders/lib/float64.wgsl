// float64 as vec2u(low word, high word), with the bits of IEEE 754. All results here are exactly
// rounded, subnormal ones too.

const SIGN_F64 = vec2u(0u, 0x80000000u);
const ONE_F64 = vec2u(0u, 0x3ff00000u);
const INFINITY_F64 = vec2u(0u, 0x7ff00000u);
const NAN_F64 = vec2u(0u, 0x7ff80000u);

fn f64_to_ext(x: vec2u) -> Extended {
    return signed_ext(decoded_ext(abs_f64(x), 52u, 1023), is_negative_64(x));
}

fn ext_to_f64(x: Extended) -> vec2u {
    return encoded_ext(x, 52u, 1023) | vec2u(0u, u32(x.negative & !x.invalid) << 31u);
}

fn abs_f64(x: vec2u) -> vec2u {
    return x & ~SIGN_F64;
}

fn negate_f64(x: vec2u) -> vec2u {
    return x ^ SIGN_F64;
}

fn copy_sign_f64(magnitude: vec2u, x: vec2u) -> vec2u {
    return abs_f64(magnitude) | (x & SIGN_F64);
}

fn is_zero_f64(x: vec2u) -> bool {
    return all(abs_f64(x) == vec2u());
}

fn is_finite_f64(x: vec2u) -> bool {
    return abs_f64(x).y < INFINITY_F64.y;
}

fn is_infinite_f64(x: vec2u) -> bool {
    return all(abs_f64(x) == INFINITY_F64);
}

fn is_nan_f64(x: vec2u) -> bool {
    return less_u64(INFINITY_F64, abs_f64(x));
}

fn sign_f64(x: vec2u) -> vec2u {
    return select(copy_sign_f64(ONE_F64, x), x, is_zero_f64(x) | is_nan_f64(x));
}

// As `sort_key_f32`: both zeros get one key, and NaN comes after everything else.
fn sort_key_f64(x: vec2u) -> vec2u {
    let key = select(x | SIGN_F64, ~x, less_u64(SIGN_F64, x));
    return select(key, ~vec2u(), is_nan_f64(x));
}

fn equal_f64(a: vec2u, b: vec2u) -> bool {
    return all(sort_key_f64(a) == sort_key_f64(b)) & !is_nan_f64(b);
}

fn less_f64(a: vec2u, b: vec2u) -> bool {
    return less_u64(sort_key_f64(a), sort_key_f64(b)) & !is_nan_f64(b);
}

fn less_equal_f64(a: vec2u, b: vec2u) -> bool {
    return !less_u64(sort_key_f64(b), sort_key_f64(a)) & !is_nan_f64(b);
}

// NaN wins, from either side.
fn max_f64(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, less_f64(a, b) | is_nan_f64(b));
}

fn min_f64(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, less_f64(b, a) | is_nan_f64(b));
}

fn add_f64(a: vec2u, b: vec2u) -> vec2u {
    return ext_to_f64(add_ext(f64_to_ext(a), f64_to_ext(b)));
}

fn subtract_f64(a: vec2u, b: vec2u) -> vec2u {
    return add_f64(a, negate_f64(b));
}

fn multiply_f64(a: vec2u, b: vec2u) -> vec2u {
    return ext_to_f64(multiply_ext(f64_to_ext(a), f64_to_ext(b)));
}

// The leading 55 digits of an estimate, rounded. The true value lies within one of them.
fn leading_digits(estimate: Extended) -> vec2u {
    let halves = shift_right_u64(estimate.digits, vec2u(8u, 0u));
    return shift_right_u64(add_64(halves, vec2u(1u, 0u)), vec2u(1u, 0u));
}

// Rounds the true value, of which the sign of `rest` says on which side of those digits it lies.
fn settled_f64(estimate: Extended, rest: vec2u) -> vec2u {
    let digits = leading_digits(estimate);
    let side = select(vec2u(u32(any(rest != vec2u())), 0u), ~vec2u(), is_negative_64(rest));
    let x = whole_ext(add_64(add_64(digits, digits), side), estimate.exponent - 55);
    return ext_to_f64(Extended(estimate.invalid, estimate.negative, x.exponent, x.digits));
}

// The 53 digits that a float64 can have, as an integer.
fn mantissa_of(x: Extended) -> vec2u {
    return shift_right_u64(x.digits, vec2u(11u, 0u));
}

// Here and in the root, both terms of the rest wrap around, but their difference is small.
fn divide_f64(dividend: vec2u, divisor: vec2u) -> vec2u {
    let a = f64_to_ext(dividend);
    let b = f64_to_ext(divisor);
    let quotient = divide_ext(a, b);
    let shift = vec2u(u32(a.exponent - b.exponent - quotient.exponent + 54), 0u);
    let reached = multiply_64(leading_digits(quotient), mantissa_of(b));
    return settled_f64(quotient, subtract_64(shift_left_64(mantissa_of(a), shift), reached));
}

fn sqrt_f64(square: vec2u) -> vec2u {
    let x = f64_to_ext(square);
    let root = sqrt_ext(x);
    let shift = vec2u(u32(x.exponent - 2 * root.exponent + 56), 0u);
    let reached = multiply_64(leading_digits(root), leading_digits(root));
    return settled_f64(root, subtract_64(shift_left_64(mantissa_of(x), shift), reached));
}

// Adding 2^52 leaves no room for a fraction.
fn round_f64(x: vec2u) -> vec2u {
    let large = vec2u(0u, 0x43300000u);
    let whole = subtract_f64(add_f64(abs_f64(x), large), large);
    return select(x, copy_sign_f64(whole, x), abs_f64(x).y < large.y);
}

fn floor_f64(x: vec2u) -> vec2u {
    let nearest = round_f64(x);
    return select(nearest, subtract_f64(nearest, ONE_F64), less_f64(x, nearest));
}

fn ceil_f64(x: vec2u) -> vec2u {
    return negate_f64(floor_f64(negate_f64(x)));
}

// By long division, a digit at a time.
fn remainder_f64(dividend: vec2u, divisor: vec2u) -> vec2u {
    if (!is_finite_f64(dividend) | is_nan_f64(divisor) | is_zero_f64(divisor)) {
        return NAN_F64;
    }
    if (less_u64(abs_f64(dividend), abs_f64(divisor))) {
        return dividend;
    }
    let a = f64_to_ext(dividend);
    let b = f64_to_ext(divisor);
    var rest = mantissa_of(a);
    for (var gap = a.exponent - b.exponent; gap >= 0; gap--) {
        rest = select(subtract_64(rest, mantissa_of(b)), rest, less_u64(rest, mantissa_of(b)));
        rest = add_64(rest, rest);
    }
    return ext_to_f64(signed_ext(whole_ext(rest, b.exponent - 53), a.negative));
}

fn modulo_f64(a: vec2u, b: vec2u) -> vec2u {
    let rest = remainder_f64(a, b);
    let opposed = is_negative_64(rest ^ b) & !is_zero_f64(rest);
    return copy_sign_f64(select(rest, add_f64(rest, b), opposed), b);
}

fn f32_to_f64(x: f32) -> vec2u {
    let bits = bitcast<u32>(x);
    let magnitude = decoded_ext(vec2u(bits & 0x7fffffffu, 0u), 23u, 127);
    return ext_to_f64(signed_ext(magnitude, bits >= 0x80000000u));
}

fn f64_to_f32(x: vec2u) -> f32 {
    return bitcast<f32>(encoded_ext(f64_to_ext(x), 23u, 127).x | (x.y & 0x80000000u));
}

// Only marks what float32 has no room for, so that it can be rounded once, to a narrower type.
fn f64_to_sticky_f32(x: vec2u) -> f32 {
    let marked = (x.x | (u32((x.x << 3u) != 0u) << 29u)) & 0xe0000000u;
    return f64_to_f32(vec2u(marked, x.y));
}

fn u64_to_f64(a: vec2u) -> vec2u {
    return ext_to_f64(whole_ext(a, 0));
}

fn i64_to_f64(a: vec2u) -> vec2u {
    return copy_sign_f64(u64_to_f64(abs_i64(a)), a);
}

// Truncates towards zero.
fn f64_to_64(a: vec2u) -> vec2u {
    let x = f64_to_ext(a);
    let magnitude = shift_right_u64(x.digits, vec2u(u32(max(63 - x.exponent, 0)), 0u));
    return select(magnitude, negate_64(magnitude), x.negative);
}

fn f64_to_i32(a: vec2u) -> i32 {
    let limit = select(0x7fffffffu, 0x80000000u, is_negative_64(a));
    return i32(select(limit, f64_to_64(a).x, abs_f64(a).y < 0x41e00000u));
}
