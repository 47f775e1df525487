// Attention for software adapters. Each lane keeps QUERIES rows and their sums to itself, and all
// lanes read the same keys, which a CPU then loads once.
{% include "attention/common.wgsl" %}

const QUERIES = {{ variant.queries }};
// Keys in a pass. The sums are too many for registers, and are fetched and faded once for them all.
const KEYS = {{ variant.keys }};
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

    for (var start = job.first; start < job.end; start += KEYS) {
        var products = array<array<f32, KEYS>, QUERIES>();
        @unroll for (var d = 0u; d < KEY_QUADS; d++) {
            @unroll for (var n = 0u; n < KEYS; n++) {
                let cell = key_cell(job, start + n, d);
                @unroll for (var r = 0u; r < QUERIES; r++) {
                    @unroll for (var part = 0u; part < 4u; part++) {
                        products[r][n] = fma(queries[r][d][part], cell[part], products[r][n]);
                    }
                }
            }
        }
        var fades = array<f32, QUERIES>();
        var shares = array<array<f32, KEYS>, QUERIES>();
        @unroll for (var r = 0u; r < QUERIES; r++) {
            var scores = array<f32, KEYS>();
            var higher = peaks[r];
            @unroll for (var n = 0u; n < KEYS; n++) {
                scores[n] = score_of(job, r * LANES + lane, start + n, products[r][n]);
                higher = max(higher, scores[n]);
            }
            fades[r] = softmax_weight(peaks[r] - higher);
            peaks[r] = higher;
            weights[r] *= fades[r];
            @unroll for (var n = 0u; n < KEYS; n++) {
                shares[r][n] = share_of(job, start + n, scores[n] - higher);
                weights[r] += shares[r][n];
            }
        }
        @unroll for (var d = 0u; d < VALUE_QUADS; d++) {
            var cells = array<vec4f, KEYS>();
            @unroll for (var n = 0u; n < KEYS; n++) {
                cells[n] = value_cell(job, start + n, d);
            }
            @unroll for (var r = 0u; r < QUERIES; r++) {
                var sum = sums[r][d] * fades[r];
                @unroll for (var n = 0u; n < KEYS; n++) {
                    sum = multiply_add(shares[r][n], cells[n], sum);
                }
                sums[r][d] = sum;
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
