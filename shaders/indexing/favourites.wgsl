// The places of the greatest few in each short row, in order. Each element counts those that beat
// it, so one dispatch does. Of equals, the later wins.

fn kernel(item: u32) {
    let row = item / {{ width }};
    let place = item % {{ width }};
    let mine = vec4(load_keys(row, place));
    var beaten = vec4u();
    for (var quad = 0u; quad < {{ quads }}; quad++) {
        // Past the end of the row, keys are 0.
        let others = load4_keys(row, quad);
        let places = 4u * quad + vec4(0u, 1u, 2u, 3u);
        let is_later = (places > vec4(place)) & (places < vec4({{ width }}));
        beaten += vec4u((others > mine) | ((others == mine) & is_later));
    }
    let rank = beaten.x + beaten.y + beaten.z + beaten.w;
    if (rank < {{ count }}) {
        store_y(row, rank, i32(place));
    }
}
