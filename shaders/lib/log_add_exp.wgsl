// log(exp(a) + exp(b)), with no overflow.

fn log_add_exp(a: f32, b: f32) -> f32 {
    let high = max_f32(a, b);
    let low = min_f32(a, b);
    let ratio = exp(low - high);
    // Near 1 a GPU's log has only absolute accuracy, so small ratios take the series.
    let series = ratio * (1.0 - ratio * (0.5 - ratio * (1.0 / 3.0 - ratio * 0.25)));
    let gain = select(log(1.0 + ratio), series, ratio < 0.03);
    return select(high + gain, high, is_nan(high) || is_infinite(high) || is_infinite(low));
}
