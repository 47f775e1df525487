// Compilers fuse a multiply into an add, and regroup sums and products. So `a * b` may be rounded
// in `max(peak, a * b)` and not in `a * b - peak`, which then is not 0 at the peak, and under a
// large mask is far from it. A fence gives a value one rounding, whatever is done with it later.

// The entry point sets it to a built-in that is always 0, which no compiler can know.
var<private> unknown_zero: u32 = 0u;

fn fenced(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) | unknown_zero);
}

fn fenced4(x: vec4f) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(x) | vec4(unknown_zero));
}
