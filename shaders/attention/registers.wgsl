// Attention for software adapters. Each lane keeps QUERIES rows and their sums to itself, and all
// lanes read the same keys, which a CPU then loads once.
{% include "attention/common.wgsl" %}

const QUERIES = {{ variant.queries }};
const ROWS = QUERIES * LANES;

fn kernel(group: u32, lane: u32) {
    let job = job_of(group);
    var queries = array<array<vec4f, KEY_QUADS>, QUERIES>();
    var sums = array<array<vec4f, VALUE_QUADS>, QUERIES>();
    var peaks = array<f32, QUERIES>();
    var weights = array<f32, QUERIES>();
    @unroll for (var r = 0u; r < QUERIES; r++) {
        peaks[r] = LOWEST;
        @unroll for (var d = 0u; d < KEY_QUADS; d++) {
            queries[r][d] = query_cell(job, r * LANES + lane, d);
        }
    }

    for (var key = job.first; key < job.end; key++) {
        var products = array<vec4f, QUERIES>();
        @unroll for (var d = 0u; d < KEY_QUADS; d++) {
            let cell = key_cell(job, key, d);
            @unroll for (var r = 0u; r < QUERIES; r++) {
                products[r] = fma(queries[r][d], cell, products[r]);
            }
        }
        var fades = array<f32, QUERIES>();
        var shares = array<f32, QUERIES>();
        @unroll for (var r = 0u; r < QUERIES; r++) {
            let score = score_of(job, r * LANES + lane, key, dot(products[r], vec4(1.0)));
            let higher = max(peaks[r], score);
            fades[r] = softmax_weight(peaks[r] - higher);
            shares[r] = softmax_weight(score - higher);
            peaks[r] = higher;
            weights[r] = fma(weights[r], fades[r], shares[r]);
        }
        @unroll for (var d = 0u; d < VALUE_QUADS; d++) {
            let cell = value_cell(job, key, d);
            @unroll for (var r = 0u; r < QUERIES; r++) {
                sums[r][d] = multiply_add(shares[r], cell, sums[r][d] * fades[r]);
            }
        }
    }

    @unroll for (var r = 0u; r < QUERIES; r++) {
        // A rolled loop over a copy, so that whatever is fused into the store is compiled once.
        var results = sums[r];
        for (var d = 0u; d < VALUE_QUADS; d++) {
            finish(job, r * LANES + lane, d, results[d], peaks[r], weights[r]);
        }
    }
}
