// log(exp(a) + exp(b)), with no overflow.

fn log_add_exp(a: f32, b: f32) -> f32 {
    let high = max_f32(a, b);
    let low = min_f32(a, b);
    let gain = log1p_f32(exp(low - high));
    return select(high + gain, high, is_nan(high) || is_infinite(high) || is_infinite(low));
}
