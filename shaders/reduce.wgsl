// Folds each row of x into one value. A row belongs to a team of lanes, which may be just one.

const TEAM = {{ team }};

fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

{% if team > 1 %}
var<workgroup> partial: array<{{ element }}, LANES>;
{% endif %}

fn kernel(group: u32, lane: u32) {
    let row = group * (LANES / TEAM) + lane / TEAM;
    var total = load_neutral();
    if (row < {{ rows }}) {
        for (var column = lane % TEAM; column < {{ width }}; column += TEAM) {
            total = combine(total, load_x(row, column));
        }
    }
{% if team > 1 %}
    for (var half = TEAM / 2u; half > 0u; half /= 2u) {
        partial[lane] = total;
        workgroupBarrier();
        total = combine(total, partial[lane ^ half]);
        workgroupBarrier();
    }
{% endif %}
    if (row < {{ rows }} && lane % TEAM == 0u) {
        store_y(row, total);
    }
}
