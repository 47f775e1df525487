// A grid of samples from corner to corner of each box. Vectors hold a row, then a column.

// Where a sample lies, in pixels. Rounding must not push the last one of a box off the image.
fn place_of(region: u32, number: vec2u, last_pixel: vec2f) -> vec2f {
    let corners = load4_boxes(region, 0u);
    let last = vec2u({{ rows }}, {{ columns }}) - 1u;
    let gap = exact_ratio((corners.zw - corners.xy) * last_pixel, vec2f(max(last, vec2u(1u))));
    let stepped = corners.xy * last_pixel + vec2f(number) * gap;
    let place = select(stepped, corners.zw * last_pixel, number == last);
    return select(place, 0.5 * (corners.xy + corners.zw) * last_pixel, last == vec2u());
}

fn kernel(item: u32) {
    let quad = item % {{ quads }};
    let line = item / {{ quads }} / {{ columns }};
    let number = vec2u(line % {{ rows }}, item / {{ quads }} % {{ columns }});
    let region = line / {{ rows }};
    let last_pixel = vec2f(vec2u({{ height }}, {{ width }}) - 1u);
    let place = place_of(region, number, last_pixel);

    var value = vec4f({{ outside }});
    let is_inside = all(place >= vec2f()) && all(place <= last_pixel);
    if (is_inside && !is_nan(place.x) && !is_nan(place.y)) {
        let image = u32(load_images(region));
        let low = vec2u(floor(place));
        let high = vec2u(ceil(place));
        let share = place - floor(place);
{% if nearest %}
        let pixel = select(high, low, share < vec2f(0.5));
        value = load4_x(image, pixel.x, pixel.y, quad);
{% else %}
        let upper = load4_x(image, low.x, low.y, quad);
        let lower = load4_x(image, high.x, low.y, quad);
        let top = upper + (load4_x(image, low.x, high.y, quad) - upper) * share.y;
        let bottom = lower + (load4_x(image, high.x, high.y, quad) - lower) * share.y;
        value = top + (bottom - top) * share.x;
{% endif %}
    }
    store4_y(region, number.x, number.y, quad, value);
}
