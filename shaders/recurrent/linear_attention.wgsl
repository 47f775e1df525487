// Linear attention over a run of tokens. The columns of a state matrix never mix, so an
// invocation keeps one to itself from token to token.

const DEPTH = {{ depth }};
const RUN = {{ run }};

fn slot(token: u32) -> u32 {
    return min(token, {{ slots }} - 1u);
}

fn kernel(item: u32) {
    let column = item % {{ width }};
    let head = item / {{ width }} % {{ heads }};
    let row = item / {{ width }} / {{ heads }};
    let first = step_number() * RUN;
    let end = min(first + RUN, {{ tokens }});

    var state = array<f32, DEPTH>();
    for (var i = 0u; i < DEPTH; i++) {
        if (first == 0u) {
            state[i] = load_past(row, head, i, column);
        } else {
            state[i] = load_states(row, slot(first - 1u), head, i, column);
        }
    }

    for (var token = first; token < end; token++) {
        var recalled = 0.0;
        for (var i = 0u; i < DEPTH; i++) {
            state[i] *= load_fade(row, token, head, i);
            recalled += state[i] * load_key(row, token, head, i);
        }
        var update = load_value(row, token, head, column);
{% if delta %}
        update = load_rate(row, token, head) * (update - recalled);
{% endif %}
        for (var i = 0u; i < DEPTH; i++) {
            state[i] += load_key(row, token, head, i) * update;
        }
        for (var reader = 0u; reader < {{ readers }}; reader++) {
            var answer = 0.0;
            for (var i = 0u; i < DEPTH; i++) {
                answer += load_query(row, token, head, reader, i) * state[i];
            }
            store_y(row, token, head, reader, column, answer * {{ scale }});
        }
        if ({{ slots }} > 1u || token + 1u == end) {
            for (var i = 0u; i < DEPTH; i++) {
                store_states(row, slot(token), head, i, column, state[i]);
            }
        }
    }
}
