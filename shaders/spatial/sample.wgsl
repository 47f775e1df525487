// Reads an image at fractional coordinates. An invocation owns four channels of one point.

{% set axes = range(extent | length) %}
const TAPS = {{ taps }};
// Further out, float32 cannot tell neighbours apart, and i32 would overflow.
const FAR = 0x1p+30f;

// The weight of a neighbour at this distance.
fn weigh(distance: f32) -> f32 {
{% if taps == 1 %}
    return 1.0;
{% elif taps == 2 %}
    return 1.0 - distance;
{% else %}
    const A = -0.75;
    let near = ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0;
    let far = A * (distance - 1.0) * (distance - 2.0) * (distance - 2.0);
    return select(far, near, distance < 1.0);
{% endif %}
}

// The element that stands in for a neighbour. A result of `size` or more means zero.
fn stand_in(index: i32, size: u32) -> u32 {
{% if padding == "zeros" %}
    return u32(index);
{% elif padding == "border" %}
    return min(u32(max(index, 0)), size - 1u);
{% elif padding == "mirror at centres" %}
    let period = max(2u * size - 2u, 1u);
    let phase = u32(abs(index)) % period;
    return min(phase, period - phase);
{% else %}
    let phase = u32(max(index, -1 - index)) % (2u * size);
    return min(phase, 2u * size - 1u - phase);
{% endif %}
}

fn first_neighbour(at: f32) -> f32 {
{% if taps == 1 %}
    return round(at);
{% else %}
    return floor(at) - f32(TAPS / 2u - 1u);
{% endif %}
}

fn kernel(item: u32) {
    let quad = item % {{ quads }};
    let point = item / {{ quads }} % {{ count }};
    let image = item / {{ quads }} / {{ count }};
{% for axis in axes %}
    let {{ "at" ~ axis }} = clamp(load_points(image, point, {{ axis }}), -FAR, FAR);
{% endfor %}

    var total = vec4f();
    for (var tap = 0u; tap < {{ taps ** (extent | length) }}; tap++) {
        var weight = 1.0;
        var inside = true;
{% for axis in axes %}
    {% set at, near, index = "at" ~ axis, "near" ~ axis, "index" ~ axis %}
        let {{ near }} = first_neighbour({{ at }}) + f32(tap / {{ taps ** loop.revindex0 }} % TAPS);
        let {{ index }} = stand_in(i32({{ near }}), {{ extent[axis] }});
        weight *= weigh(abs({{ at }} - {{ near }}));
        inside &= {{ index }} < {{ extent[axis] }};
{% endfor %}
        if (inside) {
            total += weight * load4_x(image, index{{ axes | join(", index") }}, quad);
        }
    }
    store4_y(image, point, quad, total);
}
