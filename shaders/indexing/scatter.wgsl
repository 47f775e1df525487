// Combines each row of updates into the row of y that its slot names. Slots may repeat.

{% if atomic %}
fn deposit(slot: u32, column: u32, update: {{ element }}) {
    {{ atomic }}_y(slot, column, update);
}
{% elif wide %}
// y holds the two words of each sum apart. Whoever makes the low word wrap adds the carry.
fn deposit(slot: u32, column: u32, update: vec2u) {
    let low = atomicAdd_y(slot, column, 0u, update.x) + update.x;
    atomicAdd_y(slot, column, 1u, update.y + u32(low < update.x));
}
{% else %}
fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

// Takes what the cell holds, and puts it back combined. If others have put something there
// meanwhile, that comes out in exchange and is deposited in its turn. Unlike compare-and-swap,
// no attempt is ever in vain, so a crowded cell costs few passes of the loop.
fn deposit(slot: u32, column: u32, update: {{ element }}) {
    let empty = bitcast<{{ word }}>(load_neutral());
    var held = bitcast<{{ word }}>(update);
    while (held != empty) {
        let taken = bitcast<{{ element }}>(atomicExchange_y(slot, column, empty));
        let merged = combine(taken, bitcast<{{ element }}>(held));
        held = atomicExchange_y(slot, column, bitcast<{{ word }}>(merged));
    }
}
{% endif %}

fn kernel(item: u32) {
    let row = item / {{ width }};
    let column = item % {{ width }};
    let slot = u32(load_slots(row));
    if (slot < {{ slot_count }}) {
        deposit(slot, column, load_updates(row, column));
    }
}
