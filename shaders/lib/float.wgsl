// Special values and rounding. Compilers may assume that there is no NaN or infinity, and
// drivers disagree about what built-in functions do with them, so these look at the bits.

// Passing through a function keeps a literal out of constant evaluation, which rejects infinity.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return from_bits(0x7f800000u);
}

fn not_a_number() -> f32 {
    return from_bits(0x7fc00000u);
}

fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_infinite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u;
}

fn copy_sign(magnitude: f32, signed: f32) -> f32 {
    let sign_bit = bitcast<u32>(signed) & 0x80000000u;
    return bitcast<f32>((bitcast<u32>(magnitude) & 0x7fffffffu) | sign_bit);
}

// NaN wins, from either side.
fn max_f32(a: f32, b: f32) -> f32 {
    return select(select(max(a, b), b, is_nan(b)), a, is_nan(a));
}

fn min_f32(a: f32, b: f32) -> f32 {
    return select(select(min(a, b), b, is_nan(b)), a, is_nan(a));
}

fn exp_f32(x: f32) -> f32 {
    return select(exp(x), x, is_nan(x));
}

fn log_f32(x: f32) -> f32 {
    let ordinary = select(log(x), x, is_nan(x) || is_infinite(x));
    return select(select(ordinary, -infinity(), x == 0.0), not_a_number(), x < 0.0);
}

fn f32_to_i32(x: f32) -> i32 {
    return select(i32(x), 0x7fffffff, x >= 0x1p+31f);
}

// Rounds to `kept` bits after the point, ties to even.
fn round_mantissa(x: f32, kept: u32) -> f32 {
    let dropped = 23u - kept;
    let bits = bitcast<u32>(x);
    let nudged = bits + (1u << (dropped - 1u)) - 1u + ((bits >> dropped) & 1u);
    return select(bitcast<f32>((nudged >> dropped) << dropped), x, is_nan(x));
}

fn round_bf16(x: f32) -> f32 {
    return round_mantissa(x, 7u);
}

fn round_f16(x: f32) -> f32 {
    let subnormal = round(x * 0x1p+24f) * 0x1p-24f;
    let rounded = select(round_mantissa(x, 10u), subnormal, abs(x) < 0x1p-14f);
    return select(rounded, copy_sign(infinity(), x), abs(x) >= 65520.0);
}

// A GPU's division may be off by 2.5 units in the last place, which Floor or Round would turn
// into a whole step. This corrects such a `guess` by what is left over, worked out in integers.
fn corrected_quotient(a: f32, b: f32, guess: f32) -> f32 {
    let bits = bitcast<vec3u>(vec3f(a, b, guess));
    let exponent = (bits >> vec3u(23u)) & vec3u(0xffu);
    let mantissa = (bits & vec3u(0x7fffffu)) | vec3u(0x800000u);
    // Both terms wrap around, but their difference is small.
    let dividend = mantissa.x << ((exponent.x + 150u - exponent.y - exponent.z) & 31u);
    let rest = bitcast<i32>(dividend - mantissa.y * mantissa.z);
    let last_place = fenced(bitcast<f32>(bits.z & 0xff800000u) * 0x1p-23f);
    let ordinary = all(exponent != vec3u(0u)) && all(exponent != vec3u(0xffu));
    let correction = fenced(f32(rest) / f32(mantissa.y)) * last_place;
    return select(guess, fenced(guess) + correction, ordinary);
}

fn divide_exactly(a: f32, b: f32) -> f32 {
    return corrected_quotient(a, b, a / b);
}

// A GPU's root of 196 may fall just short of 14, and models find the side of a square this way.
fn sqrt_exactly(x: f32) -> f32 {
    let root = sqrt(x);
    let whole = round(root);
    return select(root, whole, whole * whole == x);
}

fn exact_ratio(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(divide_exactly(a.x, b.x), divide_exactly(a.y, b.y));
}

// Four floats as float16, rounded to even. `pack2x16float` may truncate, or lose an infinity.
fn pack_halves(x: vec4f) -> vec2u {
    let bits = bitcast<vec4u>(x);
    let size = bits & vec4(0x7fffffffu);
    let normal = (size - (112u << 23u) + 0xfffu + ((size >> vec4(13u)) & vec4(1u))) >> vec4(13u);
    let subnormal = vec4u(round(min(abs(x), vec4(1.0)) * 0x1p+24f));
    let finite = select(min(normal, vec4(0x7c00u)), subnormal, size < vec4(113u << 23u));
    let unsigned = select(finite, vec4(0x7e00u), size > vec4(0x7f800000u));
    let halves = unsigned | ((bits >> vec4(16u)) & vec4(0x8000u));
    return halves.xz | (halves.yw << vec2(16u));
}

fn unpack_halves(words: vec2u) -> vec4f {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}
