// What the attention kernels share. Each computes softmax(scores(q . k)) @ v without storing the
// scores: it passes over the keys once, and fades its sums whenever the greatest score rises.
//
// The GROUP query heads that share a key head count as one head with GROUP rows for each query.
// A workgroup's job is ROWS such rows, over one piece of the keys.
{% include "macros/arithmetic.wgsl" %}

const GROUP = {{ group }};
const KEY_QUADS = {{ key_quads }};
const VALUE_QUADS = {{ value_quads }};

struct Job { stack: u32, head: u32, top: u32, piece: u32, first: u32, end: u32 }

fn job_of(number: u32) -> Job {
    let piece = number % {{ pieces }};
    let block = number / {{ pieces }};
    // The last rows come first: under a causal mask they take the longest.
    let top = ({{ blocks }} - 1u - block % {{ blocks }}) * ROWS;
    let head = block / {{ blocks }} % {{ key_heads }};
    let stack = block / {{ blocks }} / {{ key_heads }};
    // The top bit is never set, but keeps FXC from playing through all keys, which takes minutes.
    let first = piece * {{ piece_length }} + (number & 0x80000000u);
    var job = Job(stack, head, top, piece, first, min(first + {{ piece_length }}, {{ length }}));
{% if skips_from %}
    if ({{ length }} >= {{ skips_from }}) {
        var reach = vec2u();
        for (var row = 0u; row < ROWS; row++) {
            let at = place_of(job, row);
            reach.x = max(reach.x, load_reach(stack, at.x, at.y, 0u));
            reach.y = max(reach.y, load_reach(stack, at.x, at.y, 1u));
        }
        job.first = max(job.first, {{ length }} - reach.x);
        job.end = min(job.end, reach.y);
    }
{% endif %}
    return job;
}

// The head and the query of a job's row. Past the last row, the last stands in.
fn place_of(job: Job, row: u32) -> vec2u {
    let number = min(job.top + row, {{ rows }} - 1u);
    return vec2(job.head * GROUP + number % GROUP, number / GROUP);
}

fn query_cell(job: Job, row: u32, quad: u32) -> vec4f {
    let at = place_of(job, row);
    return load4_q(job.stack, at.x, at.y, quad);
}

fn key_cell(job: Job, key: u32, quad: u32) -> vec4f {
    return load4_k(job.stack, job.head, min(key, job.end - 1u), quad);
}

fn value_cell(job: Job, key: u32, quad: u32) -> vec4f {
    return load4_v(job.stack, job.head, min(key, job.end - 1u), min(quad, VALUE_QUADS - 1u));
}

// Past the end, the last key stands in. That does the greatest score no harm.
fn score_of(job: Job, row: u32, key: u32, product: f32) -> f32 {
    let at = place_of(job, row);
    return fenced(apply_scores(job.stack, at.x, at.y, min(key, job.end - 1u), product));
}

fn share_of(job: Job, key: u32, below_peak: f32) -> f32 {
    return select(0.0, softmax_weight(below_peak), key < job.end);
}

fn finish(job: Job, row: u32, quad: u32, sum: vec4f, peak: f32, weight: f32) {
    let at = place_of(job, row);
    let is_row = job.top + row < {{ rows }};
{% if merged_later %}
    if (is_row && quad < VALUE_QUADS) {
        store4_y(job.stack, at.y, at.x, job.piece, quad, sum);
    }
    // Not within the branch above: FXC crashes on that where VALUE_QUADS is 1.
    if (is_row && quad == 0u) {
        store4_y(job.stack, at.y, at.x, job.piece, VALUE_QUADS, vec4(peak, weight, 0.0, 0.0));
    }
{% else %}
    if (is_row && quad < VALUE_QUADS) {
        store4_y(job.stack, at.y, at.x, quad, weighted_mean(sum, weight, {{ zero_if_masked }}));
    }
{% endif %}
}

fn transposed(cells: Four) -> Four {
    let turned = transpose(mat4x4(cells[0], cells[1], cells[2], cells[3]));
    return Four(turned[0], turned[1], turned[2], turned[3]);
}
