// Finds each element of x among sorted keys, by bisection. A miss gives the number of keys.

fn kernel(item: u32) {
    let wanted = load_x(item);
    var low = 0u;
    var high = {{ count }};
    while (low < high) {
        let middle = (low + high) / 2u;
        if (less_i64(load_keys(middle), wanted)) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    let found = all(load_keys(min(low, {{ count }} - 1u)) == wanted);
    store_y(item, i32(select({{ count }}, low, found)));
}
