// The circular functions for float64, as accurate for 1e300 as for 1.

const PI_EXT = Extended(false, false, 1, vec2u(0x2168c235u, 0xc90fdaa2u));
const TAN_EIGHTH_PI = Extended(false, false, -2, vec2u(0xe7799211u, 0xd413cccfu));

// The bits of 1 / (2 pi), highest first, with 64 before the point.
const TURNS_PER_RADIAN = array(
    0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u,
    0x4f10e410u, 0x7f9458eau, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u, 0x01924bbau, 0x82746487u,
    0x3f877ac7u, 0x2c4a69cfu, 0xba208d7du, 0x4baed121u, 0x3a671c09u, 0xad17df90u, 0x4e64758eu,
    0x60d4ce7du, 0x272117e2u, 0xef7e4a0eu, 0xc7fe25ffu, 0xf7816603u, 0xfbcbc462u, 0xd6829b47u,
    0xdb4d9fb3u, 0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu, 0x5d49eeb1u, 0xfaf97c5eu, 0xcf41ce7du,
    0xe294a4bau, 0x9afed7ecu, 0x47e35742u, 0x1580cc11u,
);

// The 64 of them that follow the first `skipped`.
fn turn_digits(skipped: u32) -> vec2u {
    let at = skipped / 32u;
    let shift = skipped % 32u;
    let words = vec3u(TURNS_PER_RADIAN[at + 2u], TURNS_PER_RADIAN[at + 1u], TURNS_PER_RADIAN[at]);
    return (words.yz << vec2u(shift)) | ((words.xy >> vec2u(1u)) >> vec2u(31u - shift));
}

// An angle as so many right angles, and at most half of one either way.
struct QuarteredAngle {
    quarters: u32,
    rest: Extended,
}

// Payne and Hanek's reduction of |x|. The bits of 1 / (2 pi) that would only add whole turns are
// skipped, and the next 192 give the fraction of a turn to 128.
fn quartered_ext(x: Extended) -> QuarteredAngle {
    let skipped = u32(clamp(x.exponent, -1, 1023) + 1);
    let middle = full_product(x.digits, turn_digits(skipped + 64u));
    let low = add_64(middle.xy, full_product(x.digits, turn_digits(skipped + 128u)).zw);
    let carried = add_64(middle.zw, vec2u(u32(less_u64(low, middle.xy)), 0u));
    let high = add_64(multiply_64(x.digits, turn_digits(skipped)), carried);
    let quarters = (high.y + 0x20000000u) >> 30u;
    let offset = high - vec2u(0u, quarters << 30u);
    let flip = vec2u(0u - (offset.y >> 31u));
    let turns = add_ext(whole_ext(offset ^ flip, -64), whole_ext(low ^ flip, -128));
    let angle = signed_ext(multiply_ext(turns, scaled_ext(PI_EXT, 1)), is_negative_64(offset));
    let is_small = x.exponent < -1;
    let rest = invalid_if(x.invalid | is_infinite_ext(x), select_ext(angle, abs_ext(x), is_small));
    return QuarteredAngle(select(quarters, 0u, is_small), rest);
}

// The sine of the angle that is so many right angles further on.
fn sine_past(angle: QuarteredAngle, more: u32) -> Extended {
    let quarters = angle.quarters + more;
    let is_sine = quarters % 2u == 0u;
    let square = multiply_ext(angle.rest, angle.rest);
    let sum = inverse_factorial_series(negate_ext(square), i32(is_sine), 2, 10);
    let y = multiply_ext(select_ext(two_to_the(0), angle.rest, is_sine), sum);
    return invalid_if(angle.rest.invalid, signed_ext(y, y.negative != (quarters % 4u >= 2u)));
}

fn sin_ext(x: Extended) -> Extended {
    return sine_past(quartered_ext(x), 2u * u32(x.negative));
}

fn cos_ext(x: Extended) -> Extended {
    return sine_past(quartered_ext(x), 1u);
}

fn tan_ext(x: Extended) -> Extended {
    let angle = quartered_ext(x);
    return divide_ext(sine_past(angle, 2u * u32(x.negative)), sine_past(angle, 1u));
}

// The angle from 0 to pi / 2 whose tangent is rise / run, by way of one within pi / 8 of 0.
fn arctangent_ext(rise: Extended, run: Extended) -> Extended {
    let is_steep = is_smaller_ext(run, rise);
    let small = select_ext(rise, run, is_steep);
    let large = select_ext(run, rise, is_steep);
    let is_turned = is_smaller_ext(multiply_ext(large, TAN_EIGHTH_PI), small);
    let t = divide_ext(
        select_ext(small, subtract_ext(small, large), is_turned),
        select_ext(large, add_ext(small, large), is_turned),
    );
    let near = multiply_ext(t, inverse_odd_series(negate_ext(multiply_ext(t, t)), 24));
    let shallow = select_ext(near, add_ext(scaled_ext(PI_EXT, -2), near), is_turned);
    return select_ext(shallow, subtract_ext(scaled_ext(PI_EXT, -1), shallow), is_steep);
}

fn atan_ext(x: Extended) -> Extended {
    return signed_ext(arctangent_ext(abs_ext(x), two_to_the(0)), x.negative);
}

// sqrt(1 - x^2), without losing digits near 1.
fn other_leg_ext(x: Extended) -> Extended {
    return abs_ext(sqrt_ext(multiply_ext(plus_one_ext(x), plus_one_ext(negate_ext(x)))));
}

fn asin_ext(x: Extended) -> Extended {
    return signed_ext(arctangent_ext(abs_ext(x), other_leg_ext(x)), x.negative);
}

fn acos_ext(x: Extended) -> Extended {
    let acute = arctangent_ext(other_leg_ext(x), abs_ext(x));
    return select_ext(acute, subtract_ext(PI_EXT, acute), x.negative);
}
