// A product of float64 matrices. Each element of y belongs to a team of lanes, which may be just
// one. Arithmetic takes far longer than loading here, so there are no tiles.
{% from "macros/teams.wgsl" import team_fold with context %}

const TEAM = {{ team }};

{{ team_fold("team_total", "add_f64(a, b)", team, type="vec2u") }}

fn kernel(group: u32, lane: u32) {
    let place = group * (LANES / TEAM) + lane / TEAM;
    let stack = place / {{ m * n }};
    let row = place / {{ n }} % {{ m }};
    let column = place % {{ n }};
    var sum = integer_ext(0);
    if (place < {{ count }}) {
        for (var k = lane % TEAM; k < {{ k }}; k += TEAM) {
            let a = f64_to_ext(load_a(stack, row, k));
            sum = add_ext(sum, multiply_ext(a, f64_to_ext(load_b(stack, k, column))));
        }
    }
    let total = team_total(ext_to_f64(sum), lane);
    if (place < {{ count }} && lane % TEAM == 0u) {
        store_y(stack, row, column, total);
    }
}
