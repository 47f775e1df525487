// Functions that build on exp and log. Drivers' own versions overflow early, or lose all
// relative precision near zero, so each of these has a series for small arguments.

const LOG_OF_TWO = 0.6931471805599453;

// t + t s / 3 + t s^2 / 5...: atanh(t) for s = t^2, and atan(t) for s = -t^2.
fn odd_series(t: f32, s: f32) -> f32 {
    let tail = 1.0 / 9.0 + s * (1.0 / 11.0 + s * (1.0 / 13.0 + s * (1.0 / 15.0)));
    return t + t * s * (1.0 / 3.0 + s * (1.0 / 5.0 + s * (1.0 / 7.0 + s * tail)));
}

fn expm1_f32(x: f32) -> f32 {
    let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    let series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail)));
    return select(exp_f32(x) - 1.0, series, abs(x) < 0.5);
}

fn log1p_f32(x: f32) -> f32 {
    let t = x / (2.0 + x);
    return select(log_f32(1.0 + x), 2.0 * odd_series(t, t * t), abs(x) < 0.5);
}

fn sigmoid_f32(x: f32) -> f32 {
    return 1.0 / (1.0 + exp_f32(-x));
}

fn softplus_f32(x: f32) -> f32 {
    return max(x, 0.0) + log1p_f32(exp_f32(-abs(x)));
}

// log(exp(a) + exp(b)), with no overflow.

fn log_add_exp(a: f32, b: f32) -> f32 {
    let high = max_f32(a, b);
    let low = min_f32(a, b);
    let gain = log1p_f32(exp(low - high));
    return select(high + gain, high, is_nan(high) || is_infinite(high) || is_infinite(low));
}

// x tanh(softplus(x)), with one exp and no log.
fn mish_f32(x: f32) -> f32 {
    let e = exp(min(x, 20.0));
    let n = e * (e + 2.0);
    return x * fenced(n / (n + 2.0));
}

fn tanh_f32(x: f32) -> f32 {
    let s = x * x;
    let tail = -17.0 / 315.0 + s * (62.0 / 2835.0);
    let series = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * tail));
    let far = 1.0 - 2.0 / (exp(2.0 * min(abs(x), 10.0)) + 1.0);
    return select(series, copy_sign(far, x), s >= 0.0625 && !is_nan(x));
}

fn sinh_f32(x: f32) -> f32 {
    let s = x * x;
    let series = x + x * s * (1.0 / 6.0 + s * (1.0 / 120.0 + s * (1.0 / 5040.0)));
    let half_exp = exp_f32(abs(x) - LOG_OF_TWO);
    return select(copy_sign(half_exp - 0.25 / half_exp, x), series, s < 0.25);
}

fn cosh_f32(x: f32) -> f32 {
    let half_exp = exp_f32(abs(x) - LOG_OF_TWO);
    return half_exp + 0.25 / half_exp;
}

// From here up, x^2 + 1 and x^2 - 1 both round to x^2.
const SQUARE_HIDES_ONE = 8192.0;

fn asinh_f32(x: f32) -> f32 {
    let near = log1p_f32(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)));
    return copy_sign(select(near, log_f32(abs(x)) + LOG_OF_TWO, abs(x) > SQUARE_HIDES_ONE), x);
}

fn acosh_f32(x: f32) -> f32 {
    let t = fenced(x - 1.0);
    let near = select(log1p_f32(t + sqrt(t * (x + 1.0))), not_a_number(), x < 1.0);
    return select(near, log_f32(x) + LOG_OF_TWO, x > SQUARE_HIDES_ONE);
}

fn atanh_f32(x: f32) -> f32 {
    return copy_sign(0.5 * log1p_f32(2.0 * abs(x) / (1.0 - abs(x))), x);
}

// A ratio of polynomials, fitted for the least relative error up to where erf rounds to one.
fn erf_f32(x: f32) -> f32 {
    let s = x * x;
    let above_tail = 3.7655418e-3 + s * (2.8488107e-4 + s * 2.0501016e-6);
    let above = 1.1283791 + s * (0.19040471 + s * (0.052748494 + s * above_tail));
    let below_tail = 0.014969068 + s * (1.1625172e-3 + s * 3.8091774e-5);
    let below = 1.0 + s * (0.50207454 + s * (0.11410839 + s * below_tail));
    return select(x * above / below, copy_sign(1.0, x), s > 14.0 && !is_nan(x));
}

// WGSL's pow is undefined for a base of zero or less, and inexact even for 10 squared.
fn power_f32(x: f32, y: f32) -> f32 {
    let whole = y == trunc(y) && !is_nan(y);
    let times = u32(min(abs(y), 256.0));
    var product = 1.0;
    var square = abs(x);
    for (var bit = 0u; bit < 8u; bit++) {
        product = select(product, product * square, ((times >> bit) & 1u) != 0u);
        square *= square;
    }
    var magnitude = exp2(y * log2(abs(x)));
    magnitude = select(magnitude, select(product, 1.0 / product, y < 0.0), whole && times < 256u);
    let extreme = x == 0.0 || is_infinite(x) || is_infinite(y);
    magnitude = select(magnitude, select(0.0, infinity(), (abs(x) > 1.0) == (y > 0.0)), extreme);
    magnitude = select(magnitude, 1.0, abs(x) == 1.0);
    let odd = whole && y * 0.5 != trunc(y * 0.5);
    let undefined = is_nan(x) || is_nan(y) || (x < 0.0 && !whole && !is_infinite(x));
    let result = select(select(magnitude, copy_sign(magnitude, x), odd), not_a_number(), undefined);
    return select(result, 1.0, bitcast<u32>(x) == 0x3f800000u || (bitcast<u32>(y) << 1u) == 0u);
}
