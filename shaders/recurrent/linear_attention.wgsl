// Linear attention over a run of tokens. The columns of a state matrix never mix, so a team of
// lanes keeps four of them to itself from token to token. Each lane has SHARE of their rows.
{% from "macros/teams.wgsl" import team_fold with context %}
{% set unroll = "@unroll " if in_registers else "" %}

const DEPTH = {{ depth }};
const TEAM = {{ team }};
const SHARE = (DEPTH + TEAM - 1u) / TEAM;
const RUN = {{ run }};

{{ team_fold("team_sum", "a + b", team, type="vec4f") }}

fn slot(token: u32) -> u32 {
    return min(token, {{ slots }} - 1u);
}

// A lane's row number n. Past the last it is the last again, and counts for nothing.
fn place(n: u32, lane: u32) -> u32 { return min(n * TEAM + lane % TEAM, DEPTH - 1u); }
fn counts(n: u32, lane: u32) -> bool { return DEPTH % TEAM == 0u || n * TEAM + lane % TEAM < DEPTH; }
fn part(n: u32, lane: u32, x: vec4f) -> vec4f { return select(vec4f(), x, counts(n, lane)); }

fn kernel(group: u32, lane: u32) {
    let number = group * (LANES / TEAM) + lane / TEAM;
    let item = min(number, {{ teams }} - 1u);
    let quad = item % {{ quads }};
    let head = item / {{ quads }} % {{ heads }};
    let row = item / {{ quads }} / {{ heads }};
    let first = step_number() * RUN;
    let end = min(first + RUN, {{ tokens }});

    var state = array<vec4f, SHARE>();
    {{ unroll }}for (var n = 0u; n < SHARE; n++) {
        if (first == 0u) {
            state[n] = load4_past(row, head, place(n, lane), quad);
        } else {
            state[n] = load4_states(row, slot(first - 1u), head, place(n, lane), quad);
        }
    }

    for (var token = first; token < end; token++) {
        var recalled = vec4f();
        {{ unroll }}for (var n = 0u; n < SHARE; n++) {
            state[n] *= load_fade(row, token, head, place(n, lane));
            recalled += part(n, lane, state[n] * load_key(row, token, head, place(n, lane)));
        }
        var update = load4_value(row, token, head, quad);
{% if delta %}
        update = load_rate(row, token, head) * (update - team_sum(recalled, lane));
{% endif %}
        {{ unroll }}for (var n = 0u; n < SHARE; n++) {
            state[n] += load_key(row, token, head, place(n, lane)) * update;
        }
        for (var reader = 0u; reader < {{ readers }}; reader++) {
            var answer = vec4f();
            {{ unroll }}for (var n = 0u; n < SHARE; n++) {
                let query = load_query(row, token, head, reader, place(n, lane));
                answer += part(n, lane, query * state[n]);
            }
            answer = team_sum(answer, lane);
            if (number == item && lane % TEAM == 0u) {
                store4_y(row, token, head, reader, quad, answer * {{ scale }});
            }
        }
        if (number == item && ({{ slots }} > 1u || token + 1u == end)) {
            {{ unroll }}for (var n = 0u; n < SHARE; n++) {
                if (counts(n, lane)) {
                    store4_states(row, slot(token), head, place(n, lane), quad, state[n]);
                }
            }
        }
    }
}
