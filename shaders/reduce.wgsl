// Folds each row of x into one value. A row belongs to a team of lanes, which may be just one.
{% from "macros/teams.wgsl" import team_fold with context %}

const TEAM = {{ team }};

fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

{{ team_fold("team_total", "combine(a, b)", team, type=element) }}

fn kernel(group: u32, lane: u32) {
    let row = group * (LANES / TEAM) + lane / TEAM;
    var total = load_neutral();
    if (row < {{ rows }}) {
        for (var column = lane % TEAM; column < {{ width }}; column += TEAM) {
            total = combine(total, load_x(row, column));
        }
    }
    total = team_total(total, lane);
    if (row < {{ rows }} && lane % TEAM == 0u) {
        store_y(row, total);
    }
}
