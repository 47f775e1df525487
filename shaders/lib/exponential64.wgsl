// Exponentials, logarithms and their kin for float64. The eleven spare digits of `Extended` take
// up their errors, so that each result is one of the two floats around the true value.

// 1 / n!, with one bit before the point.
const INVERSE_FACTORIALS = array(
    vec2u(0x00000000u, 0x80000000u), vec2u(0x00000000u, 0x80000000u),
    vec2u(0x00000000u, 0x40000000u), vec2u(0x55555555u, 0x15555555u),
    vec2u(0x55555555u, 0x05555555u), vec2u(0x11111111u, 0x01111111u),
    vec2u(0x2d82d82eu, 0x002d82d8u), vec2u(0x06806807u, 0x00068068u),
    vec2u(0x00d00d01u, 0x0000d00du), vec2u(0xe3a556c7u, 0x0000171du),
    vec2u(0xc9f6ef14u, 0x0000024fu), vec2u(0xcc8acfebu, 0x00000035u),
    vec2u(0x7bb63bfeu, 0x00000004u), vec2u(0x5849184fu, 0x00000000u),
    vec2u(0x064e5d2au, 0x00000000u), vec2u(0x006b9fd0u, 0x00000000u),
    vec2u(0x0006b9fdu, 0x00000000u), vec2u(0x0000654bu, 0x00000000u),
    vec2u(0x000005a1u, 0x00000000u), vec2u(0x0000004cu, 0x00000000u),
);

// 1 / (2n + 1), likewise.
const INVERSE_ODDS = array(
    vec2u(0x00000000u, 0x80000000u), vec2u(0xaaaaaaabu, 0x2aaaaaaau),
    vec2u(0x9999999au, 0x19999999u), vec2u(0x49249249u, 0x12492492u),
    vec2u(0x38e38e39u, 0x0e38e38eu), vec2u(0x2e8ba2e9u, 0x0ba2e8bau),
    vec2u(0xd89d89d9u, 0x09d89d89u), vec2u(0x88888889u, 0x08888888u),
    vec2u(0x87878788u, 0x07878787u), vec2u(0x286bca1bu, 0x06bca1afu),
    vec2u(0x18618618u, 0x06186186u), vec2u(0x42c8590bu, 0x0590b216u),
    vec2u(0xeb851eb8u, 0x051eb851u), vec2u(0x684bda13u, 0x04bda12fu),
    vec2u(0x469ee584u, 0x0469ee58u), vec2u(0x10842108u, 0x04210842u),
    vec2u(0x0f83e0f8u, 0x03e0f83eu), vec2u(0xa83a83a8u, 0x03a83a83u),
    vec2u(0x983759f2u, 0x03759f22u), vec2u(0x48348348u, 0x03483483u),
    vec2u(0xf3831f38u, 0x031f3831u), vec2u(0x2fa0be83u, 0x02fa0be8u),
    vec2u(0xd82d82d8u, 0x02d82d82u), vec2u(0x72620ae5u, 0x02b93105u),
);

// So few digits of ln(2) that its multiples are exact, and then the rest.
const LN2_HEAD = Extended(false, false, -1, vec2u(0xd1cf0000u, 0xb17217f7u));
const LN2_TAIL = Extended(false, false, -50, vec2u(0x673007e6u, 0xf35793c7u));
const LN2_EXT = Extended(false, false, -1, vec2u(0xd1cf79acu, 0xb17217f7u));
const TWO_OVER_ROOT_PI = Extended(false, false, 0, vec2u(0x14db688du, 0x906eba82u));

// coefficient + x * sum in fixed point, for |x| below 1.
fn horner_step(coefficient: vec2u, x: Extended, sum: vec2u) -> vec2u {
    let term = fixed_product(shift_right_u64(x.digits, vec2u(u32(-x.exponent), 0u)), sum);
    return add_64(coefficient, select(term, negate_64(term), x.negative));
}

// The sum of x^n / (first + stride * n)! over so many terms.
fn inverse_factorial_series(x: Extended, first: i32, stride: i32, terms: i32) -> Extended {
    var sum = vec2u();
    for (var n = terms - 1; n >= 0; n--) {
        sum = horner_step(INVERSE_FACTORIALS[first + stride * n], x, sum);
    }
    return whole_ext(sum, -63);
}

// The sum of x^n / (2n + 1) over so many terms.
fn inverse_odd_series(x: Extended, terms: i32) -> Extended {
    var sum = vec2u();
    for (var n = terms - 1; n >= 0; n--) {
        sum = horner_step(INVERSE_ODDS[n], x, sum);
    }
    return whole_ext(sum, -63);
}

fn plus_one_ext(x: Extended) -> Extended {
    return add_ext(x, two_to_the(0));
}

fn minus_one_ext(x: Extended) -> Extended {
    return subtract_ext(x, two_to_the(0));
}

// e^x, or e^x - 1, by way of 2^k * e^r with a small r.
fn exponential_ext(x: Extended, less_one: bool) -> Extended {
    let size = f32(x.digits.y) * exp2(f32(clamp(x.exponent, -9, 11) - 31));
    let k = i32(round(select(size, -size, x.negative) * 1.442695));
    let head = subtract_ext(x, multiply_ext(integer_ext(k), LN2_HEAD));
    let r = subtract_ext(head, multiply_ext(integer_ext(k), LN2_TAIL));
    let growth = multiply_ext(r, inverse_factorial_series(r, 1, 1, 15));
    let far = invalid_if(x.invalid, two_to_the(select(FAR_EXPONENT, -FAR_EXPONENT, x.negative)));
    let power = select_ext(scaled_ext(plus_one_ext(growth), k), far, x.exponent > 11);
    return select_ext(power, select_ext(minus_one_ext(power), growth, k == 0), less_one);
}

fn exp_ext(x: Extended) -> Extended {
    return exponential_ext(x, false);
}

fn expm1_ext(x: Extended) -> Extended {
    return exponential_ext(x, true);
}

// With x = 2^k * m and m near 1, ln(m) is 2 atanh((m - 1) / (m + 1)). Only the caller has all the
// digits of x - 1.
fn logarithm_ext(x: Extended, less_one: Extended) -> Extended {
    let k = x.exponent + i32(x.digits.y > 0xb504f333u);
    let m = scaled_ext(abs_ext(x), -k);
    let s = divide_ext(select_ext(minus_one_ext(m), less_one, k == 0), plus_one_ext(m));
    let fraction = multiply_ext(scaled_ext(s, 1), inverse_odd_series(multiply_ext(s, s), 12));
    let finite = add_ext(fraction, multiply_ext(integer_ext(k), LN2_EXT));
    let far = signed_ext(two_to_the(FAR_EXPONENT), k < 0);
    let y = select_ext(finite, far, is_zero_ext(x) | is_infinite_ext(x));
    return invalid_if(x.invalid | (x.negative & !is_zero_ext(x)), y);
}

fn log_ext(x: Extended) -> Extended {
    return logarithm_ext(x, minus_one_ext(x));
}

fn log1p_ext(x: Extended) -> Extended {
    return logarithm_ext(plus_one_ext(x), x);
}

fn power_f64(base: vec2u, exponent: vec2u) -> vec2u {
    let is_whole = all(round_f64(exponent) == exponent);
    let is_odd = is_whole & ((f64_to_64(exponent).x & 1u) == 1u);
    let size = exp_ext(multiply_ext(f64_to_ext(exponent), log_ext(f64_to_ext(abs_f64(base)))));
    let is_complex = less_f64(base, vec2u()) & is_finite_f64(base) & !is_whole;
    let power = ext_to_f64(invalid_if(is_complex, signed_ext(size, is_negative_64(base) & is_odd)));
    let is_unit = all(select(base, abs_f64(base), is_infinite_f64(exponent)) == ONE_F64);
    return select(power, ONE_F64, is_unit | is_zero_f64(exponent));
}

fn sinh_ext(x: Extended) -> Extended {
    let growth = expm1_ext(abs_ext(x));
    let twice = multiply_ext(growth, plus_one_ext(reciprocal_ext(plus_one_ext(growth))));
    return signed_ext(scaled_ext(twice, -1), x.negative);
}

fn cosh_ext(x: Extended) -> Extended {
    let power = exp_ext(x);
    return scaled_ext(add_ext(power, reciprocal_ext(power)), -1);
}

fn tanh_ext(x: Extended) -> Extended {
    let loss = expm1_ext(signed_ext(scaled_ext(x, 1), true));
    return signed_ext(divide_ext(loss, add_ext(loss, two_to_the(1))), x.negative);
}

fn asinh_ext(x: Extended) -> Extended {
    let r = reciprocal_ext(abs_ext(x));
    let excess = reciprocal_ext(add_ext(r, sqrt_ext(plus_one_ext(multiply_ext(r, r)))));
    return signed_ext(log1p_ext(multiply_ext(abs_ext(x), plus_one_ext(excess))), x.negative);
}

fn acosh_ext(x: Extended) -> Extended {
    let t = minus_one_ext(x);
    let root = sqrt_ext(multiply_ext(t, plus_one_ext(x)));
    return invalid_if(t.negative, log1p_ext(add_ext(t, root)));
}

fn atanh_ext(x: Extended) -> Extended {
    let odds = divide_ext(abs_ext(x), plus_one_ext(signed_ext(x, true)));
    return signed_ext(scaled_ext(log1p_ext(scaled_ext(odds, 1)), -1), x.negative);
}

fn sigmoid_ext(x: Extended) -> Extended {
    return reciprocal_ext(plus_one_ext(exp_ext(negate_ext(x))));
}

fn softplus_ext(x: Extended) -> Extended {
    let bend = log1p_ext(exp_ext(signed_ext(x, true)));
    return select_ext(add_ext(x, bend), bend, x.negative);
}

fn mish_ext(x: Extended) -> Extended {
    return multiply_ext(x, tanh_ext(softplus_ext(x)));
}

fn log_add_exp_f64(a: vec2u, b: vec2u) -> vec2u {
    let high = max_f64(a, b);
    let gap = subtract_ext(f64_to_ext(min_f64(a, b)), f64_to_ext(high));
    let sum = add_ext(f64_to_ext(high), log1p_ext(exp_ext(gap)));
    return select(high, ext_to_f64(sum), is_finite_f64(high));
}

// 2x / sqrt(pi) * e^(-x^2) * (1 + 2x^2 / 3 * (1 + 2x^2 / 5 * ...)), whose terms never cancel. The
// series is kept as a fraction, to spare its divisions. From 6 on, erf rounds to 1.
fn erf_ext(argument: Extended) -> Extended {
    let limit = invalid_if(argument.invalid, integer_ext(6));
    let x = select_ext(limit, abs_ext(argument), is_smaller_ext(argument, limit));
    let square = multiply_ext(x, x);
    var over = two_to_the(0);
    var under = two_to_the(0);
    let sixteenths = shift_right_u64(x.digits, vec2u(u32(59 - x.exponent), 0u)).x;
    for (var n = 14 + i32(sixteenths); n > 0; n--) {
        under = multiply_ext(under, integer_ext(2 * n + 1));
        over = add_ext(under, multiply_ext(scaled_ext(square, 1), over));
    }
    let scale = multiply_ext(x, TWO_OVER_ROOT_PI);
    let y = divide_ext(multiply_ext(scale, over), multiply_ext(exp_ext(square), under));
    return signed_ext(y, argument.negative);
}
