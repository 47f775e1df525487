// Lists the places in each row at which a running count goes up.

fn kernel(item: u32) {
    let row = item / {{ width }};
    let place = item % {{ width }};
    var before = 0;
    if (place > 0u) {
        before = load_tally(row, place - 1u);
    }
    if (load_tally(row, place) > before) {
        store_places(row, u32(before), i32(place));
    }
}
