// Greedy non-maximum suppression of each row of boxes, which come best first.
//
// A row is settled tile by tile, in two steps for each. First all later boxes are tested, side by
// side, against those that the last tile kept, and the boxes of this tile note which of their
// forerunners in it they overlap. Then one invocation walks the tile, with only bits to compare.

const TILE = {{ tile }};
const WORDS = TILE / 32u;

// With the fence, twin boxes overlap by exactly 1.
fn area(sides: vec2f) -> f32 {
    return fenced(sides.x * sides.y);
}

// A box is its low corner, then its high corner.
fn too_close(a: vec4f, b: vec4f) -> bool {
    let both = area(max(min(a.zw, b.zw) - max(a.xy, b.xy), vec2f()));
    let either = area(a.zw - a.xy) + area(b.zw - b.xy) - both;
    return both > 0.0 && divide_exactly(both, either) > load_threshold();
}

// `progress` holds how many boxes a row had kept before the last tile, and how many it has now.
fn survives(row: u32, place: u32) -> bool {
    let own = load4_boxes(row, place, 0u);
    let end = load_progress(row, 1u);
    for (var number = load_progress(row, 0u); number < end; number++) {
        if (too_close(load4_boxes(row, load_kept(row, number), 0u), own)) {
            return false;
        }
    }
    return true;
}

fn note_overlaps(row: u32, start: u32, place: u32) {
    let own = load4_boxes(row, place, 0u);
    for (var word = 0u; word < WORDS; word++) {
        let first = start + 32u * word;
        var bits = 0u;
        for (var other = first; other < min(first + 32u, place); other++) {
            bits |= u32(too_close(load4_boxes(row, other, 0u), own)) << (other - first);
        }
        store_overlaps(row, place - start, word, bits);
    }
}

fn settle(row: u32, start: u32) {
    var chosen = array<u32, WORDS>();
    var count = load_progress(row, 1u);
    store_progress(row, 0u, count);
    for (var offset = 0u; offset < min(TILE, {{ width }} - start); offset++) {
        if (count < load_limit() && load_alive(row, start + offset) != 0u) {
            var rivals = 0u;
            for (var word = 0u; word < WORDS; word++) {
                rivals |= chosen[word] & load_overlaps(row, offset, word);
            }
            if (rivals == 0u) {
                chosen[offset / 32u] |= 1u << (offset % 32u);
                store_kept(row, count, start + offset);
                count++;
            }
        }
    }
    store_progress(row, 1u, count);
}

fn kernel(item: u32) {
    let row = item / {{ team }};
    let member = item % {{ team }};
    let start = step_number() / 2u * TILE;
    if (step_number() % 2u == 1u) {
        if (member == 0u && load_progress(row, 1u) < load_limit()) {
            settle(row, start);
        }
    } else if (load_progress(row, 1u) < load_limit()) {
        for (var place = start + member; place < {{ width }}; place += {{ team }}) {
            if (load_alive(row, place) == 0u) {
                continue;
            }
            if (!survives(row, place)) {
                store_alive(row, place, 0u);
            } else if (place < start + TILE) {
                note_overlaps(row, start, place);
            }
        }
    }
}
