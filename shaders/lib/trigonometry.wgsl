// Circular functions to float32's precision. WGSL's own promise only 11 bits, and sin and cos
// promise even those only between -pi and pi.

const QUARTER_TURN = 1.5707963267948966;

// Three words of the bits of 1 / (2 pi), from word `at` on. Word 0 is those before the point.
// An array with an index that varies would leave the registers of some GPUs.
fn turns_per_radian(at: u32) -> vec3u {
    var words = vec3u(0u, 0x28be60dbu, 0x9391054au);
    if (at > 0u) {
        words = vec3(words.yz, 0x7f09d5f4u);
        words = select(words, vec3(words.yz, 0x7d4d3770u), at > 1u);
        words = select(words, vec3(words.yz, 0x36d8a566u), at > 2u);
        words = select(words, vec3(words.yz, 0x4f10e410u), at > 3u);
    }
    return words;
}

// An angle as whole quarter turns and what is left, which is at most an eighth either way.
struct ReducedAngle {
    quarters: u32,
    rest: f32,
}

// Multiplies by just those 64 bits of 1 / (2 pi) that decide the fraction of a turn. It works in
// integers because compilers regroup float arithmetic, which would undo a reduction in steps.
fn reduce_angle(x: f32) -> ReducedAngle {
    let bits = bitcast<u32>(x) & 0x7fffffffu;
    let first_bit = max(bits >> 23u, 118u) - 118u;
    let words = turns_per_radian(first_bit / 32u);
    let shift = vec2u(first_bit % 32u);
    let window = (words.yx << shift) | ((words.zy >> vec2u(1u)) >> (vec2u(31u) - shift));
    let turn = multiply_64(vec2u((bits & 0x7fffffu) | 0x800000u, 0u), window);
    let fraction = f32(bitcast<i32>(turn.y << 2u)) + f32(turn.x >> 1u) * 0x1p-29f;
    let rest = select(fraction * (QUARTER_TURN * 0x1p-32), not_a_number(), bits >= 0x7f800000u);
    let small = bits < 0x3f400000u;
    let quarters = (turn.y + 0x20000000u) >> 30u;
    return ReducedAngle(select(quarters, 0u, small), select(rest, abs(x), small));
}

fn sine_of(quarters: u32, rest: f32) -> f32 {
    let s = rest * rest;
    let odd = -1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0)));
    let even = -0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0)));
    let value = select(rest + rest * s * odd, 1.0 + s * even, (quarters & 1u) != 0u);
    return select(value, -value, (quarters & 2u) != 0u);
}

fn sin_f32(x: f32) -> f32 {
    let angle = reduce_angle(x);
    return sine_of(angle.quarters + 2u * (bitcast<u32>(x) >> 31u), angle.rest);
}

fn cos_f32(x: f32) -> f32 {
    let angle = reduce_angle(x);
    return sine_of(angle.quarters + 1u, angle.rest);
}

fn tan_f32(x: f32) -> f32 {
    return sin_f32(x) / cos_f32(x);
}

// The angle of a point in the first quadrant.
fn angle_of(rise: f32, run: f32) -> f32 {
    let steep = rise > run;
    // FXC turns two opposite selects into a swap, and then fails if an operand is an abs.
    let slope = min(rise, run) / max(rise, run);
    // Past tan(pi / 8), measure from the diagonal, so that the series stays short.
    let diagonal = slope > 0.41421356;
    let t = select(slope, (slope - 1.0) / (slope + 1.0), diagonal);
    let angle = odd_series(t, -t * t) + select(0.0, QUARTER_TURN / 2.0, diagonal);
    return select(angle, QUARTER_TURN - angle, steep);
}

fn atan_f32(x: f32) -> f32 {
    return select(copy_sign(angle_of(abs(x), 1.0), x), x, is_nan(x));
}

fn asin_f32(x: f32) -> f32 {
    let angle = copy_sign(angle_of(abs(x), sqrt((1.0 - x) * (1.0 + x))), x);
    return select(angle, not_a_number(), abs(x) > 1.0);
}

fn acos_f32(x: f32) -> f32 {
    return select(2.0 * angle_of(sqrt(1.0 - x), sqrt(1.0 + x)), not_a_number(), abs(x) > 1.0);
}
