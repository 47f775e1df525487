// Scales each row of x to a root mean square of one, after moving its mean to zero if `centre`.
{% from "macros/rows.wgsl" import statistics with context %}

alias Cell = {{ "vec4f" if by_fours else "f32" }};
{{ statistics(centre, epsilon, width, count, team.lanes, by_fours, team.subgroups) }}

fn kernel(group: u32, lane: u32) {
    let row = group * (LANES / TEAM) + lane / TEAM;
    let found = statistics(min(row, {{ rows }} - 1u), lane);
    let end = select(0u, {{ count }}, row < {{ rows }});
    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        store{{ "4" if by_fours }}_y(row, cell, cell_less(row, cell, found.x) * found.y);
    }
}
