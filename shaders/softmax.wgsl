// The softmax of each row of x, or its logarithm.
{% from "macros/rows.wgsl" import cells with context %}
{% from "macros/teams.wgsl" import team_fold with context %}

const TEAM = {{ team.lanes }};
alias Cell = {{ "vec4f" if by_fours else "f32" }};
{{ cells(by_fours) }}
{{ team_fold("team_sum", "a + b", team.lanes, team.subgroups and "subgroupAdd") }}
{{ team_fold("team_max", "max(a, b)", team.lanes, team.subgroups and "subgroupMax") }}

// Masked scores are minus infinity, which some drivers' exp gets wrong. SwiftShader's also makes
// infinity of a NaN, which is how a sum of weights can be infinite.
fn weight(below_peak: Cell) -> Cell {
    return select(exp(below_peak), Cell(0), below_peak < Cell(-LOG_UNDERFLOW));
}

fn kernel(group: u32, lane: u32) {
    let row = group * (LANES / TEAM) + lane / TEAM;
    let end = select(0u, {{ count }}, row < {{ rows }});
    var peaks = Cell(LOWEST);
    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        peaks = max(peaks, load_cell(row, cell));
    }
    let peak = team_max(cell_max(peaks), lane);

    var sum = Cell(0);
{% if logarithm %}
    // The peak's own weight of one is kept apart, or it would swallow a small remainder.
    var ties = Cell(0);
    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        let below_peak = cell_less(row, cell, peak);
        let is_peak = below_peak == Cell(0);
        ties += Cell(is_peak);
        sum += select(weight(below_peak), Cell(0), is_peak);
    }
    // A load may still differ in its last bit from the one that found the peak. Then there is no
    // tie, and the peak's weight is in the sum.
    let others = fenced(team_sum(cell_sum(ties), lane) - 1.0);
    let rest = team_sum(cell_sum(sum), lane) + others;
    let log_total = select(log1p_f32(rest), not_a_number(), rest == -1.0 || is_infinite(rest));
{% else %}
    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        sum += weight(cell_less(row, cell, peak));
    }
    let found = team_sum(cell_sum(sum), lane);
    let total = select(found, not_a_number(), found == 0.0 || is_infinite(found));
{% endif %}

    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
{% if logarithm %}
        store{{ "4" if by_fours }}_y(row, cell, cell_less(row, cell, peak) - log_total);
{% else %}
        store{{ "4" if by_fours }}_y(row, cell, weight(cell_less(row, cell, peak)) / total);
{% endif %}
    }
}
