// Joins the pieces of an attention whose keys were split, for one query of one head. Each piece
// is a sum of values, followed by the greatest score and the total weight that go with it.

const VALUE_QUADS = {{ value_quads }};
const ACROSS = {{ across }};
const DOWN = LANES / ACROSS;

struct Part { sum: vec4f, peak: f32, weight: f32 }

var<workgroup> sums: array<vec4f, LANES>;
var<workgroup> totals: array<vec2f, LANES>;

fn joined(part: Part, sum: vec4f, total: vec2f) -> Part {
    let peak = max(part.peak, total.x);
    let mine = softmax_weight(part.peak - peak);
    let theirs = softmax_weight(total.x - peak);
    return Part(part.sum * mine + sum * theirs, peak, part.weight * mine + total.y * theirs);
}

fn kernel(row: u32, lane: u32) {
    let quad = min(lane % ACROSS, VALUE_QUADS - 1u);
    var part = Part(vec4f(), LOWEST, 0.0);
    for (var piece = lane / ACROSS; piece < {{ pieces }}; piece += DOWN) {
        part = joined(part, load4_x(row, piece, quad), load4_x(row, piece, VALUE_QUADS).xy);
    }
    sums[lane] = part.sum;
    totals[lane] = vec2(part.peak, part.weight);
    workgroupBarrier();

    if (lane < VALUE_QUADS) {
        for (var other = lane + ACROSS; other < LANES; other += ACROSS) {
            part = joined(part, sums[other], totals[other]);
        }
        store4_y(row, lane, weighted_mean(part.sum, part.weight, {{ zero_if_masked }}));
    }
}
