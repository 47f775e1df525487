// Folds a grid of bilinear samples in each bin of each box. Vectors of two hold x, then y.
{% from "macros/regions.wgsl" import locate_bin with context %}

fn combine(a: vec4f, b: vec4f) -> vec4f {
{% if largest %}
    return max(a, b);
{% else %}
    return a + b;
{% endif %}
}

// As ONNX has it, the largest sample is the largest weighted corner.
fn bilinear(image: u32, at: vec2f, quad: u32) -> vec4f {
    let last = vec2u({{ width }}, {{ height }}) - 1u;
    if (any(at < vec2f(-1.0)) || any(at > vec2f(last + 1u))) {
        return vec4f();
    }
    let inside = clamp(at, vec2f(), vec2f(last));
    let a = min(vec2u(inside), last);
    let b = min(a + 1u, last);
    let far = inside - vec2f(a);
    let near = 1.0 - far;
    let upper = combine(
        near.y * near.x * load4_x(image, a.y, a.x, quad),
        near.y * far.x * load4_x(image, a.y, b.x, quad),
    );
    let lower = combine(
        far.y * near.x * load4_x(image, b.y, a.x, quad),
        far.y * far.x * load4_x(image, b.y, b.x, quad),
    );
    return combine(upper, lower);
}

fn kernel(item: u32) {
    {{ locate_bin(rows, columns, shares, quads) }}
    let bins = vec2f(vec2u({{ columns }}, {{ rows }}));
    let extent = select(max(high - low, vec2f(1.0)), high - low, {{ aligned }});
    // A sample on the image's very edge counts, and one a last bit beyond it does not.
    let bin_size = exact_ratio(extent, bins);
    let origin = low + vec2f(bin) * bin_size;
{% if samples %}
    let grid = vec2f({{ samples * 1.0 }});
    let skipped = vec2f();
    let trips = vec2u({{ samples }});
{% else %}
    // The division may be inexact, so its quotient is checked.
    let quotient = round(extent / bins);
    let grid = max(quotient + vec2f(quotient * bins < extent), vec2f());
    // A box may be vast. Samples lie over half a pixel apart, and those off the image are zeros.
    let skipped = clamp(floor((-1.0 - origin) * grid * bins / extent) - 2.0, vec2f(), grid);
    let apart = max(bin_size / max(grid, vec2f(1.0)), vec2f(0.5));
    let across = vec2f(vec2u({{ width }}, {{ height }})) / apart;
    let trips = min(vec2u(grid - skipped), vec2u(across) + 8u);
{% endif %}
    let spacing = exact_ratio(bin_size, grid);

    var total = vec4f(select({{ start }}, 0.0, any(trips == vec2u())));
    for (var row = share; row < trips.y; row += {{ shares }}) {
        for (var column = 0u; column < trips.x; column++) {
            let at = origin + (skipped + vec2f(vec2u(column, row)) + 0.5) * spacing;
            total = combine(total, bilinear(image, at, quad));
        }
    }
{% if not largest %}
    total /= max(grid.x * grid.y, 1.0);
{% endif %}
    store4_y(region, bin.y, bin.x, share, quad, total);
}
