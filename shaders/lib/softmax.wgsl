// What softmax and attention share.

// The lowest finite float: a start for a maximum that needs no infinity.
const LOWEST = -0x1.fffffep+127f;

// exp(-x) is zero in float32 from here on.
const LOG_UNDERFLOW = 104.0f;

fn softmax_weight(below_peak: f32) -> f32 {
    return select(exp(below_peak), 0.0, below_peak < -LOG_UNDERFLOW);
}
