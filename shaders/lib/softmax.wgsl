// What softmax and attention share.

// The lowest finite float: a start for a maximum that needs no infinity.
const LOWEST = -0x1.fffffep+127f;

// exp(-x) is zero in float32 from here on.
const LOG_UNDERFLOW = 104.0f;

fn softmax_weight(below_peak: f32) -> f32 {
    return select(exp(below_peak), 0.0, below_peak < -LOG_UNDERFLOW);
}

// A row in which every key is masked has no weight at all.
fn weighted_mean(sum: vec4f, weight: f32, zero_if_masked: bool) -> vec4f {
    if (zero_if_masked) {
        return select(sum / weight, vec4f(), weight == 0.0 || is_nan(weight));
    }
    return select(sum / weight, vec4f(not_a_number()), weight == 0.0);
}
