// Steps in time of an RNN, a GRU or an LSTM. A team of lanes, which may be just one, owns a
// hidden unit. The unit's gates are the four parts of a vector, in ONNX's order.
{% from "macros/activations.wgsl" import activation %}
{% from "macros/teams.wgsl" import team_fold with context %}

const TEAM = {{ team }};
const PASSES = {{ passes }};

struct Unit {
    time: u32,
    phase: u32,
    direction: u32,
    row: u32,
    number: u32,
}

{% for slot in range(activations[0] | length) %}
fn {{ "activate" ~ slot }}(unit: Unit, x: f32) -> f32 {
    if (unit.direction == 0u) {
        return {{ activation(*activations[0][slot]) }};
    }
    return {{ activation(*activations[-1][slot]) }};
}
{% endfor %}

fn clipped(x: f32) -> f32 {
{% if clip is none %}
    return x;
{% else %}
    return clamp(x, -{{ clip }}, {{ clip }});
{% endif %}
}

fn earlier_hidden(unit: Unit, number: u32) -> f32 {
    if (unit.time == 0u) {
        return load_initial(0u, unit.direction, unit.row, number);
    }
    return load_states(unit.time - 1u, 0u, unit.direction, unit.row, number);
}

fn set_hidden(unit: Unit, value: f32) {
    store_states(unit.time, 0u, unit.direction, unit.row, unit.number, value);
}

// Each kind of cell has `finish(unit, fed, recurring)`, which gets the input's share of the gates
// and that of the hidden state.
{% if kind == "RNN" %}
fn finish(unit: Unit, fed: vec4f, recurring: vec4f) {
    set_hidden(unit, activate0(unit, clipped(fed.x + recurring.x)));
}
{% elif kind == "GRU" %}
fn finish(unit: Unit, fed: vec4f, recurring: vec4f) {
    let earlier = earlier_hidden(unit, unit.number);
    let reset = activate0(unit, clipped(fed.y + recurring.y));
    var update = activate0(unit, clipped(fed.x + recurring.x));
    var recalled = recurring.z + load_extras(unit.direction, unit.number, 0u);
    {% if passes == 1 %}
    recalled *= reset;
    {% else %}
    // The candidate needs every unit's reset gate, so it waits for a second pass.
    if (unit.phase == 0u) {
        store_scratch(0u, unit.direction, unit.row, unit.number, reset * earlier);
        store_scratch(1u, unit.direction, unit.row, unit.number, update);
        return;
    }
    update = load_scratch(1u, unit.direction, unit.row, unit.number);
    {% endif %}
    let candidate = activate1(unit, clipped(fed.z + recalled));
    set_hidden(unit, (1.0 - update) * candidate + update * earlier);
}
{% else %}
fn finish(unit: Unit, fed: vec4f, recurring: vec4f) {
    var cell = load_initial(1u, unit.direction, unit.row, unit.number);
    if (unit.time > 0u) {
        cell = load_states(unit.time - 1u, 1u, unit.direction, unit.row, unit.number);
    }
    let gates = fed + recurring;
    let peepholes = load4_extras(unit.direction, unit.number, 0u);
    let admit = activate0(unit, clipped(gates.x + peepholes.x * cell));
    {% if coupled %}
    let keep = 1.0 - admit;
    {% else %}
    let keep = activate0(unit, clipped(gates.z + peepholes.z * cell));
    {% endif %}
    cell = keep * cell + admit * activate1(unit, clipped(gates.w));
    let show = activate0(unit, clipped(gates.y + peepholes.y * cell));
    store_states(unit.time, 1u, unit.direction, unit.row, unit.number, cell);
    set_hidden(unit, show * activate2(unit, cell));
}
{% endif %}

// What the recurrent weights multiply.
fn recurrent_input(unit: Unit, number: u32) -> f32 {
{% if passes > 1 %}
    if (unit.phase == 1u) {
        return load_scratch(0u, unit.direction, unit.row, number);
    }
{% endif %}
    return earlier_hidden(unit, number);
}

{{ team_fold("team_sum", "a + b", team, type="vec4f") }}

// `line` counts directions and rows.
fn advance(line: u32, number: u32, exists: bool, stage: u32, lane: u32) {
    let unit = Unit(stage / PASSES, stage % PASSES, line / {{ rows }}, line % {{ rows }}, number);
    var recurring = vec4f();
    if (exists) {
        for (var other = lane % TEAM; other < {{ width }}; other += TEAM) {
            let weights = load4_weights(unit.direction, number, other, 0u);
            recurring += weights * recurrent_input(unit, other);
        }
    }
    recurring = team_sum(recurring, lane);
    if (exists && lane % TEAM == 0u) {
        finish(unit, load4_fed(unit.time, unit.direction, unit.row, number, 0u), recurring);
    }
}

fn kernel(group: u32, lane: u32) {
{% if run %}
    // A workgroup holds all units of its line, so a barrier does for the end of a dispatch.
    let first = step_number() * {{ run }};
    for (var stage = first; stage < min(first + {{ run }}, {{ stages }}); stage++) {
        advance(group, lane / TEAM, lane / TEAM < {{ width }}, stage, lane);
        storageBarrier();
    }
{% else %}
    let owner = group * (LANES / TEAM) + lane / TEAM;
    let line = owner / {{ width }};
    let exists = line / {{ rows }} < {{ activations | length }};
    advance(line, owner % {{ width }}, exists, step_number(), lane);
{% endif %}
}
