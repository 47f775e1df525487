// Attention for a prompt, on real GPUs: two small matrix products through workgroup memory, with
// a softmax between them. Of a tile of scores, a lane holds four rows by four keys. Of the result
// it holds the same rows by COLUMNS quads, so a larger head takes few more registers.
{% include "attention/common.wgsl" %}

const ACROSS = {{ variant.across }};
const DOWN = LANES / ACROSS;
const ROWS = 4u * DOWN;
const KEYS = 4u * ACROSS;
const COLUMNS = (VALUE_QUADS + ACROSS - 1u) / ACROSS;

// The cells first hold SLAB quads of the queries and the keys, with a spare column to spread them
// over the memory banks. Then they hold the scores' shares, and the values of VALUE_KEYS keys.
const SLAB = {{ variant.slab(key_quads) }};
const QUERY_LOADS = (ROWS * SLAB + LANES - 1u) / LANES;
const KEY_LOADS = KEYS * SLAB / LANES;
const PITCH = SLAB + 1u;
const KEYS_AT = ROWS * PITCH;
const VALUES_AT = ROWS * ACROSS;
const VALUE_KEYS = {{ variant.value_keys }};
var<workgroup> cells: array<vec4f, {{ variant.cells(key_quads) }}>;

// Where `one` is a uniform, no driver can unroll a loop whose bound it is part of.

// The products of this lane's four rows with its four keys.
fn products(job: Job, start: u32, lane: u32) -> Four {
    var sums = Four();
    for (var first = 0u; first < KEY_QUADS; first += SLAB) {
        let quad = first + lane % SLAB;
        var queries = array<vec4f, QUERY_LOADS>();
        var keys = array<vec4f, KEY_LOADS>();
        @unroll for (var n = 0u; n < QUERY_LOADS; n++) {
            queries[n] = query_cell(job, (n * LANES + lane) / SLAB, quad);
        }
        @unroll for (var n = 0u; n < KEY_LOADS; n++) {
            // A lane's four keys are neighbours, but lie ACROSS apart in the cells.
            let place = (n * LANES + lane) / SLAB;
            keys[n] = key_cell(job, start + place % ACROSS * 4u + place / ACROSS, quad);
        }
        workgroupBarrier();
        @unroll for (var n = 0u; n < QUERY_LOADS; n++) {
            if (ROWS * SLAB >= LANES || lane < ROWS * SLAB) {
                cells[(n * LANES + lane) / SLAB * PITCH + lane % SLAB] = queries[n];
            }
        }
        @unroll for (var n = 0u; n < KEY_LOADS; n++) {
            cells[KEYS_AT + (n * LANES + lane) / SLAB * PITCH + lane % SLAB] = keys[n];
        }
        workgroupBarrier();

        for (var d = 0u; d < SLAB * {{ one }}; d++) {
            var mine = Four();
            @unroll for (var n = 0u; n < 4u; n++) {
                mine[n] = cells[KEYS_AT + (n * ACROSS + lane % ACROSS) * PITCH + d];
            }
            @unroll for (var r = 0u; r < 4u; r++) {
                let query = cells[(r * DOWN + lane / ACROSS) * PITCH + d];
                sums[r] = four_steps(query, transposed(mine), sums[r]);
            }
        }
    }
    return sums;
}

// Adds to a column of the sums what the keys from `start` contribute, by the shares in the cells.
fn with_values(before: Four, job: Job, start: u32, quad: u32, lane: u32) -> Four {
    var sums = before;
    for (var first = 0u; first < KEYS; first += VALUE_KEYS) {
        var values = array<vec4f, VALUE_KEYS / DOWN>();
        @unroll for (var n = 0u; n < VALUE_KEYS / DOWN; n++) {
            values[n] = value_cell(job, start + first + n * DOWN + lane / ACROSS, quad);
        }
        workgroupBarrier();
        @unroll for (var n = 0u; n < VALUE_KEYS / DOWN; n++) {
            cells[VALUES_AT + n * LANES + lane] = values[n];
        }
        workgroupBarrier();

        for (var key = 0u; key < VALUE_KEYS * {{ one }}; key += 4u) {
            var mine = Four();
            @unroll for (var n = 0u; n < 4u; n++) {
                mine[n] = cells[VALUES_AT + (key + n) * ACROSS + lane % ACROSS];
            }
            @unroll for (var r = 0u; r < 4u; r++) {
                let shares = cells[r * LANES + leader(lane) + (first + key) / 4u];
                sums[r] = four_steps(shares, mine, sums[r]);
            }
        }
    }
    return sums;
}

// The first of the lanes that hold the same rows.
fn leader(lane: u32) -> u32 { return lane / ACROSS * ACROSS; }

// Lets those lanes see each other's `mine`, from `cells[VALUES_AT + leader(lane)]` on.
fn show(mine: vec4f, lane: u32) {
    workgroupBarrier();
    cells[VALUES_AT + lane] = mine;
    workgroupBarrier();
}

fn kernel(group: u32, lane: u32) {
    let job = job_of(group);
    let x = lane % ACROSS;
    let y = lane / ACROSS;
    var sums = array<Four, COLUMNS>();
    var peaks = vec4(LOWEST);
    var weights = vec4f();

    for (var start = job.first; start < job.end; start += KEYS) {
        var scores = products(job, start, lane);
        var higher = peaks;
        @unroll for (var r = 0u; r < 4u; r++) {
            @unroll for (var n = 0u; n < 4u; n++) {
                scores[r][n] = score_of(job, r * DOWN + y, start + 4u * x + n, scores[r][n]);
                higher[r] = max(higher[r], scores[r][n]);
            }
        }
        show(higher, lane);
        for (var other = 0u; other < ACROSS; other++) {
            higher = max(higher, cells[VALUES_AT + leader(lane) + other]);
        }
        @unroll for (var r = 0u; r < 4u; r++) {
            var shares = vec4f();
            @unroll for (var n = 0u; n < 4u; n++) {
                shares[n] = share_of(job, start + 4u * x + n, scores[r][n] - higher[r]);
            }
            cells[r * LANES + lane] = shares;
            let fade = softmax_weight(peaks[r] - higher[r]);
            weights[r] = fma(weights[r], fade, dot(shares, vec4(1.0)));
            @unroll for (var c = 0u; c < COLUMNS; c++) {
                sums[c][r] *= fade;
            }
        }
        peaks = higher;
        @unroll for (var c = 0u; c < COLUMNS; c++) {
            sums[c] = with_values(sums[c], job, start, c * ACROSS + x, lane);
        }
    }

    show(weights, lane);
    weights = vec4f();
    for (var other = 0u; other < ACROSS; other++) {
        weights += cells[VALUES_AT + leader(lane) + other];
    }
    @unroll for (var r = 0u; r < 4u; r++) {
        @unroll for (var c = 0u; c < COLUMNS; c++) {
            finish(job, r * DOWN + y, c * ACROSS + x, sums[c][r], peaks[r], weights[r]);
        }
    }
}
