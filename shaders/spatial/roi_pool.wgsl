// The largest pixel in each bin of each box, or zero for an empty bin. Vectors hold x, then y.
{% from "macros/regions.wgsl" import locate_bin with context %}

fn round_away(at: vec2f) -> vec2f {
    return sign(at) * floor(abs(at) + 0.5);
}

fn to_pixels(at: vec2f) -> vec2u {
    let size = vec2u({{ width }}, {{ height }});
    return min(vec2u(clamp(at, vec2f(), vec2f(size))), size);
}

fn kernel(item: u32) {
    {{ locate_bin(rows, columns, shares, quads) }}
    let corner = round_away(low);
    let extent = max(round_away(high) - corner + 1.0, vec2f(1.0));
    let bin_size = exact_ratio(extent, vec2f(vec2u({{ columns }}, {{ rows }})));
    let first = to_pixels(corner + floor(vec2f(bin) * bin_size));
    let end = to_pixels(corner + ceil(vec2f(bin + 1u) * bin_size));

    var best = vec4f(select({{ start }}, 0.0, any(end <= first)));
    for (var row = first.y + share; row < end.y; row += {{ shares }}) {
        for (var column = first.x; column < end.x; column++) {
            best = max(best, load4_x(image, row, column, quad));
        }
    }
    store4_y(region, bin.y, bin.x, share, quad, best);
}
