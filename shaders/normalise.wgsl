// Scales each row of x to a root mean square of one, after moving its mean to zero if `centre`.
// The mean is taken first: the mean of squares less the squared mean cancels badly.
{% from "macros/rows.wgsl" import cells %}
{% from "macros/teams.wgsl" import team_fold with context %}

const TEAM = {{ team.lanes }};
{{ cells(by_fours) }}
{{ team_fold("team_sum", "a + b", team.lanes, team.subgroups and "subgroupAdd") }}

fn kernel(group: u32, lane: u32) {
    let row = group * (LANES / TEAM) + lane / TEAM;
    let end = select(0u, {{ count }}, row < {{ rows }});
{% if centre %}
    // Counting from the first element keeps the sum small where the mean is large.
    let origin = cell_max(load_cell(min(row, {{ rows }} - 1u), 0u));
    var sum = Cell(0);
    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        sum += load_cell(row, cell) - origin;
    }
    let mean = origin + team_sum(cell_sum(sum), lane) / f32({{ width }});
{% else %}
    let mean = 0.0;
{% endif %}

    var squares = Cell(0);
    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        let value = load_cell(row, cell) - mean;
        squares += value * value;
    }
    let gain = 1.0 / sqrt(team_sum(cell_sum(squares), lane) / f32({{ width }}) + {{ epsilon }});

    for (var cell = lane % TEAM; cell < end; cell += TEAM) {
        store_cell(row, cell, (load_cell(row, cell) - mean) * gain);
    }
}
