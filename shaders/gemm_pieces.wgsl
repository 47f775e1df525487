// Adds up the pieces of a product that was split along K, in the same order on every run.

fn kernel(item: u32) {
    let quad = item % {{ n_quads }};
    let row = item / {{ n_quads }} % {{ m }};
    let stack = item / ({{ n_quads }} * {{ m }});
    var sum = load4_x(stack, 0u, row, quad);
    for (var piece = 1u; piece < {{ pieces }}; piece++) {
        sum += load4_x(stack, piece, row, quad);
    }
    store4_y(stack, row, quad, sum);
}
