// Attention for a few rows, on real GPUs, where all the time goes into reading the cache. Each
// key and value is read once, by one lane, for all ROWS rows.
{% include "attention/common.wgsl" %}

const ROWS = {{ variant.rows }};
const KEYS = 32u;
// PARTS lanes share the product with a key. Then each takes the score of one row.
const PARTS = LANES / KEYS;
// ACROSS lanes span a value, and DOWN split the keys.
const ACROSS = {{ variant.across(value_quads) }};
const DOWN = LANES / ACROSS;

var<workgroup> queries: array<vec4f, ROWS * KEY_QUADS>;
var<workgroup> scores: array<f32, LANES>;
var<workgroup> shares: array<f32, LANES>;
var<workgroup> fades: array<f32, PARTS>;
var<workgroup> partial: array<vec4f, (ROWS + 3u) / 4u * LANES>;

// Leaves this lane's part of the key's product with each row in `partial`.
fn multiply(job: Job, key: u32, lane: u32) {
    var sums = array<vec4f, (ROWS + 3u) / 4u>();
    for (var quad = lane % PARTS; quad < KEY_QUADS; quad += 4u * PARTS) {
        var cells = array<vec4f, 4>();
        @unroll for (var n = 0u; n < 4u; n++) {
            cells[n] = key_cell(job, key, min(quad + n * PARTS, KEY_QUADS - 1u));
        }
        @unroll for (var n = 0u; n < 4u; n++) {
            let at = quad + n * PARTS;
            @unroll for (var r = 0u; r < ROWS; r++) {
                let product = dot(queries[r * KEY_QUADS + min(at, KEY_QUADS - 1u)], cells[n]);
                sums[r / 4u][r % 4u] += select(0.0, product, at < KEY_QUADS);
            }
        }
    }
    @unroll for (var n = 0u; n < (ROWS + 3u) / 4u; n++) {
        partial[n * LANES + lane] = sums[n];
    }
}

fn kernel(group: u32, lane: u32) {
    let job = job_of(group);
    for (var slot = lane; slot < ROWS * KEY_QUADS; slot += LANES) {
        queries[slot] = query_cell(job, slot / KEY_QUADS, slot % KEY_QUADS);
    }
    workgroupBarrier();
    let row = min(lane % PARTS, ROWS - 1u);
    let leader = lane / PARTS * PARTS;
    var peak = LOWEST;
    var weight = 0.0;
    var sums = array<vec4f, ROWS>();

    for (var start = job.first; start < job.end; start += KEYS) {
        let key = start + lane / PARTS;
        multiply(job, key, lane);
        workgroupBarrier();

        var product = 0.0;
        for (var part = 0u; part < PARTS; part++) {
            product += partial[row / 4u * LANES + leader + part][row % 4u];
        }
        let score = score_of(job, row, key, product);
        scores[lane] = score;
        workgroupBarrier();

        var higher = peak;
        for (var other = 0u; other < KEYS; other++) {
            higher = max(higher, scores[other * PARTS + row]);
        }
        let fade = softmax_weight(peak - higher);
        let share = share_of(job, key, score - higher);
        peak = higher;
        weight = fma(weight, fade, share);
        shares[lane] = share;
        if (lane < PARTS) {
            fades[lane] = fade;
        }
        workgroupBarrier();

        @unroll for (var r = 0u; r < ROWS; r++) {
            sums[r] *= fades[r];
        }
        for (var first = lane / ACROSS; first < KEYS; first += 4u * DOWN) {
            var cells = array<vec4f, 4>();
            @unroll for (var n = 0u; n < 4u; n++) {
                cells[n] = value_cell(job, start + first + n * DOWN, lane % ACROSS);
            }
            @unroll for (var r = 0u; r < ROWS; r++) {
                @unroll for (var n = 0u; n < 4u; n++) {
                    let theirs = shares[(first + n * DOWN) * PARTS + r];
                    sums[r] = multiply_add(theirs, cells[n], sums[r]);
                }
            }
        }
    }

    // Lanes have the weights of their own keys, and the sums of their own share of the values.
    workgroupBarrier();
    scores[lane] = peak;
    shares[lane] = weight;
    @unroll for (var r = 0u; r < ROWS; r++) {
        partial[lane] = sums[r];
        workgroupBarrier();
        if (lane < ACROSS) {
            var sum = vec4f();
            var total = 0.0;
            for (var other = 0u; other < DOWN; other++) {
                sum += partial[other * ACROSS + lane];
            }
            for (var other = 0u; other < KEYS; other++) {
                total += shares[other * PARTS + r];
            }
            finish(job, r, lane, sum, scores[r], total);
        }
        workgroupBarrier();
    }
}
