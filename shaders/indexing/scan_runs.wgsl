// Running totals down the rows of x, which start anew wherever the sorted labels change.
// Each step doubles how far back a total reaches, from one half of `totals` into the other.

fn combine(a: {{ element }}, b: {{ element }}) -> {{ element }} {
    return {{ combine }};
}

fn so_far(row: u32, column: u32) -> {{ element }} {
    if (step_number() == 0u) {
        return load_x(row, column);
    }
    return load_totals(1u - step_number() % 2u, row, column);
}

fn kernel(item: u32) {
    let row = item / {{ width }};
    let column = item % {{ width }};
    let reach = 1u << step_number();
    var total = so_far(row, column);
    if (row >= reach && load_labels(row - reach) == load_labels(row)) {
        total = combine(so_far(row - reach, column), total);
    }
    store_totals(step_number() % 2u, row, column, total);
}
