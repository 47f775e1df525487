// Gaussian elimination with partial pivoting, in two steps for each column: one invocation of a
// matrix brings up the pivot, and then one for each row clears that row. The entries that would
// become zero are left as they were.
{% from "macros/floats.wgsl" import divide, equal, multiply, negate, subtract, zero with context %}

fn bring_up_pivot(matrix: u32, column: u32) {
    var best = column;
    for (var row = column + 1u; row < {{ size }}; row++) {
{% if element == "float64" %}
        let contender = abs_f64(load_lu(matrix, row, column));
        if (less_u64(abs_f64(load_lu(matrix, best, column)), contender)) {
{% else %}
        let contender = sort_key_f32(abs(load_lu(matrix, row, column)));
        if (contender > sort_key_f32(abs(load_lu(matrix, best, column)))) {
{% endif %}
            best = row;
        }
    }
    if (best != column) {
        // Negating one of two swapped rows keeps the determinant as it is.
        for (var other = column; other < {{ width }}; other++) {
            let upper = load_lu(matrix, column, other);
            store_lu(matrix, column, other, load_lu(matrix, best, other));
            store_lu(matrix, best, other, {{ negate("upper") }});
        }
    }
}

fn eliminate(matrix: u32, row: u32, column: u32) {
    let pivot = load_lu(matrix, column, column);
    {% set ratio = divide("load_lu(matrix, row, column)", "pivot") %}
    let factor = select({{ ratio }}, {{ zero() }}, {{ equal("pivot", zero()) }});
    for (var other = column + 1u; other < {{ width }}; other++) {
        {% set taken = multiply("factor", "load_lu(matrix, column, other)") %}
        let value = {{ subtract("load_lu(matrix, row, other)", taken) }};
        store_lu(matrix, row, other, value);
    }
}

fn kernel(item: u32) {
    let matrix = item / {{ size }};
    let row = item % {{ size }};
    let column = step_number() / 2u;
    if (step_number() % 2u == 0u) {
        if (row == column) {
            bring_up_pivot(matrix, column);
        }
{% if upwards %}
    } else if (row != column) {
{% else %}
    } else if (row > column) {
{% endif %}
        eliminate(matrix, row, column);
    }
}
