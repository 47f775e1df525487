// Folds the taps of each position into one value. An invocation owns four channels of a position.

alias Quad = vec4<{{ element }}>;

fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

fn combine4(a: Quad, b: Quad) -> Quad {
    return Quad(combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w));
}

fn kernel(item: u32) {
    let position = item / {{ quads }};
    let quad = item % {{ quads }};
    var total = load4_x(position, 0u, quad);
    for (var tap = 1u; tap < {{ taps }}; tap++) {
        total = combine4(total, load4_x(position, tap, quad));
    }
    store4_y(position, quad, total);
}
