// The permutation that undoes another.

fn kernel(place: u32) {
    store_inverse(u32(load_order(place)), i32(place));
}
