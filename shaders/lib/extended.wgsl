// Floats with 64 binary digits and an exponent that never overflows, in which float64 is computed.
// They are made of integers alone, since drivers fold away the tricks that pair two float32.
//
// Zero is a power of two far below the range of float64, and infinity one far above it. So both
// follow the rules of other numbers, and only the operations that give NaN have to look for them.

// Its magnitude is digits * 2^(exponent - 63), and the top bit of the digits is set.
struct Extended {
    invalid: bool,
    negative: bool,
    exponent: i32,
    digits: vec2u,
}

const FAR_EXPONENT = 100000;

fn two_to_the(exponent: i32) -> Extended {
    return Extended(false, false, exponent, vec2u(0u, 0x80000000u));
}

fn is_zero_ext(x: Extended) -> bool {
    return x.exponent < -FAR_EXPONENT / 5;
}

fn is_infinite_ext(x: Extended) -> bool {
    return x.exponent > FAR_EXPONENT / 5;
}

fn scaled_ext(x: Extended, doublings: i32) -> Extended {
    return Extended(x.invalid, x.negative, x.exponent + doublings, x.digits);
}

fn signed_ext(x: Extended, negative: bool) -> Extended {
    return Extended(x.invalid, negative, x.exponent, x.digits);
}

fn negate_ext(x: Extended) -> Extended {
    return signed_ext(x, !x.negative);
}

fn abs_ext(x: Extended) -> Extended {
    return signed_ext(x, false);
}

fn invalid_if(condition: bool, x: Extended) -> Extended {
    let invalid = x.invalid | condition;
    return Extended(invalid, x.negative, x.exponent, x.digits);
}

fn select_ext(no: Extended, yes: Extended, choice: bool) -> Extended {
    let invalid = (no.invalid & !choice) | (yes.invalid & choice);
    let negative = (no.negative & !choice) | (yes.negative & choice);
    return Extended(
        invalid,
        negative,
        select(no.exponent, yes.exponent, choice),
        select(no.digits, yes.digits, choice),
    );
}

// Compares magnitudes.
fn is_smaller_ext(a: Extended, b: Extended) -> bool {
    return (a.exponent < b.exponent) | ((a.exponent == b.exponent) & less_u64(a.digits, b.digits));
}

// The number whole * 2^doublings.
fn whole_ext(whole: vec2u, doublings: i32) -> Extended {
    let spare = countLeadingZeros(whole.y) + select(0u, countLeadingZeros(whole.x), whole.y == 0u);
    let digits = shift_left_64(whole, vec2u(spare, 0u)) | vec2u(0u, 0x80000000u);
    let exponent = select(doublings + 63 - i32(spare), -FAR_EXPONENT, spare == 64u);
    return Extended(false, false, exponent, digits);
}

fn integer_ext(n: i32) -> Extended {
    return signed_ext(whole_ext(vec2u(u32(abs(n)), 0u), 0), n < 0);
}

// The lowest bit of the result tells whether anything was lost, which is all that rounding needs.
fn sticky_shift(digits: vec2u, count: u32) -> vec2u {
    let kept = shift_right_u64(digits, vec2u(count, 0u));
    return kept | vec2u(u32(any(shift_left_64(kept, vec2u(count, 0u)) != digits)), 0u);
}

fn add_ext(a: Extended, b: Extended) -> Extended {
    let swapped = is_smaller_ext(a, b);
    let large = select_ext(a, b, swapped);
    let small = select_ext(b, a, swapped);
    let opposed = a.negative != b.negative;
    let first = sticky_shift(large.digits, 1u);
    let second = sticky_shift(small.digits, u32(large.exponent - small.exponent) + 1u);
    let whole = add_64(first, select(second, negate_64(second), opposed));
    let sum = whole_ext(whole, large.exponent - 62);
    let invalid = a.invalid | b.invalid | (opposed & is_infinite_ext(small));
    let negative = large.negative & any(whole != vec2u());
    return Extended(invalid, negative, sum.exponent, sum.digits);
}

fn subtract_ext(a: Extended, b: Extended) -> Extended {
    return add_ext(a, negate_ext(b));
}

// All 128 bits of a product, lowest word first.
fn full_product(a: vec2u, b: vec2u) -> vec4u {
    let low = multiply_wide(a.x, b.x);
    let first = add_64(multiply_wide(a.y, b.x), vec2u(low.y, 0u));
    let second = add_64(multiply_wide(a.x, b.y), vec2u(first.x, 0u));
    let carried = add_64(vec2u(first.y, 0u), vec2u(second.y, 0u));
    return vec4u(low.x, second.x, add_64(multiply_wide(a.y, b.y), carried));
}

fn multiply_ext(a: Extended, b: Extended) -> Extended {
    let product = full_product(a.digits, b.digits);
    let high = product.zw | vec2u(u32(any(product.xy != vec2u())), 0u);
    let carries = is_negative_64(high);
    let clash = (is_zero_ext(a) & is_infinite_ext(b)) | (is_infinite_ext(a) & is_zero_ext(b));
    let invalid = a.invalid | b.invalid | clash;
    return Extended(
        invalid,
        a.negative != b.negative,
        a.exponent + b.exponent + i32(carries),
        select(add_64(high, high), high, carries),
    );
}

// The product of two fixed-point numbers, each with one bit before the point.
fn fixed_product(a: vec2u, b: vec2u) -> vec2u {
    let product = full_product(a, b);
    return (product.zw << vec2u(1u)) | (product.yz >> vec2u(31u));
}

// Each step of Newton's method doubles the 21 digits that the GPU's own division is good for.
fn reciprocal_ext(x: Extended) -> Extended {
    var guess = vec2u(0u, u32(0x1p+62f / f32(x.digits.y)));
    guess = fixed_product(guess, negate_64(fixed_product(guess, x.digits)));
    guess = fixed_product(guess, negate_64(fixed_product(guess, x.digits)));
    return invalid_if(x.invalid, signed_ext(whole_ext(guess, -63 - x.exponent), x.negative));
}

// This and the root are good for some 60 digits.
fn divide_ext(a: Extended, b: Extended) -> Extended {
    return multiply_ext(a, reciprocal_ext(b));
}

// A step towards 1 / sqrt(2 * half).
fn better_inverse_root(guess: vec2u, half: vec2u) -> vec2u {
    let excess = fixed_product(fixed_product(half, guess), guess);
    return fixed_product(guess, subtract_64(vec2u(0u, 0xc0000000u), excess));
}

fn sqrt_ext(x: Extended) -> Extended {
    let half = shift_right_u64(x.digits, vec2u(u32(~x.exponent & 1), 0u));
    let guess = vec2u(0u, u32(inverseSqrt(f32(half.y)) * 0x1p+46f));
    let inverse = better_inverse_root(better_inverse_root(guess, half), half);
    let root = whole_ext(fixed_product(half, inverse), (x.exponent >> 1u) - 62);
    return invalid_if(x.invalid | (x.negative & !is_zero_ext(x)), signed_ext(root, x.negative));
}

// From the bits of a float that has `kept` digits after the point, less its sign.
fn decoded_ext(magnitude: vec2u, kept: u32, bias: i32) -> Extended {
    let field = shift_right_u64(magnitude, vec2u(kept, 0u)).x;
    let steps = max(field, 1u) - 1u;
    let whole = subtract_64(magnitude, shift_left_64(vec2u(steps, 0u), vec2u(kept, 0u)));
    let x = whole_ext(whole, i32(steps) + 1 - bias - i32(kept));
    let special = i32(field) > 2 * bias;
    let invalid = special & any(x.digits != vec2u(0u, 0x80000000u));
    return Extended(invalid, false, select(x.exponent, FAR_EXPONENT, special), x.digits);
}

// The opposite: the nearest such float, with ties to even.
fn encoded_ext(x: Extended, kept: u32, bias: i32) -> vec2u {
    let exponent = max(x.exponent, 1 - bias);
    let quarters = sticky_shift(x.digits, 61u - kept + u32(exponent - x.exponent));
    let nudged = add_64(quarters, vec2u(1u + ((quarters.x >> 2u) & 1u), 0u));
    let steps = shift_left_64(vec2u(u32(exponent + bias - 1), 0u), vec2u(kept, 0u));
    let finite = add_64(steps, shift_right_u64(nudged, vec2u(2u, 0u)));
    // A full exponent is infinity, and with the next bit NaN.
    let top = u32(4 * bias + 2) + u32(x.invalid);
    let special = shift_left_64(vec2u(top, 0u), vec2u(kept - 1u, 0u));
    return select(finite, special, x.invalid | (exponent > bias));
}
