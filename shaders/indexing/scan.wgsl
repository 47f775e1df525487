// Running totals along the middle axis of x, piece by piece. Each piece starts from its carry,
// and belongs to a team of lanes, each of which takes a run of neighbouring elements.

const TEAM = {{ team }};

fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

{% if team > 1 %}
var<workgroup> partial: array<{{ element }}, LANES>;

// Adds to the carry what the earlier lanes of the team have found.
fn carried_to(lane: u32, carry: {{ element }}, own: {{ element }}) -> {{ element }} {
    var total = own;
    for (var reach = 1u; reach < TEAM; reach *= 2u) {
        partial[lane] = total;
        workgroupBarrier();
        if (lane % TEAM >= reach) {
            total = combine(partial[lane - reach], total);
        }
        workgroupBarrier();
    }
    partial[lane] = total;
    workgroupBarrier();
    if (lane % TEAM == 0u) {
        return carry;
    }
    return combine(carry, partial[lane - 1u]);
}
{% endif %}

fn kernel(group: u32, lane: u32) {
    let unit = group * (LANES / TEAM) + lane / TEAM;
    let inner = unit % {{ inners }};
    let piece = unit / {{ inners }} % {{ pieces }};
    let outer = min(unit / {{ inners }} / {{ pieces }}, {{ outers - 1 }});
    let start = piece * {{ piece_width }};
    let count = select(0u, min({{ piece_width }}, {{ width }} - start), unit < {{ units }});
    let run = (count + TEAM - 1u) / TEAM;
    let first = start + lane % TEAM * run;
    let end = min(first + run, start + count);

    var total = load_carries(outer, piece, inner);
{% if team > 1 %}
    var own = load_neutral();
    for (var place = first; place < end; place++) {
        own = combine(own, load_x(outer, place, inner));
    }
    total = carried_to(lane, total, own);
{% endif %}
    for (var place = first; place < end; place++) {
        let next = combine(total, load_x(outer, place, inner));
        store_y(outer, place, inner, {% if exclusive %}total{% else %}next{% endif %});
        total = next;
    }
}
