// y = a @ b, for software adapters, where a load costs far more than arithmetic and a barrier more
// still. A workgroup is one SIMD vector of eight lanes. It owns ROWS rows of one panel of b,
// four columns to a lane, so that each load of b feeds many sums and all lanes share those of a.
{% include "macros/arithmetic.wgsl" %}
{% include "macros/operands.wgsl" %}
{% include "macros/stacks.wgsl" %}

const ROWS = {{ tile.rows }};

fn kernel(group: u32, lane: u32{{ ", subgroup_size: u32" if tile.broadcast }}) {
    let top = group % {{ tiles_down }} * ROWS;
    let panel = group / {{ tiles_down }} % {{ tiles_across }};
    let stack = group / ({{ tiles_down }} * {{ tiles_across }});
    let matrix = matrix_for(stack);
    let steps = steps_for(stack, {{ k_quads }});
    let last = {{ m }} - 1u;
{% if tile.broadcast %}
    // Each lane fetches one row in eight. In a subgroup of only four lanes, it fetches two.
    var rows = array<Place, ROWS / 4u>();
    @unroll for (var n = 0u; n < ROWS / 4u; n++) {
        rows[n] = row_at(min(top + 4u * n + lane % subgroup_size, last));
    }
{% else %}
    var rows = array<Place, ROWS>();
    @unroll for (var r = 0u; r < ROWS; r++) {
        rows[r] = row_at(min(top + r, last));
    }
{% endif %}
    var sums = array<Sum, ROWS>();
    let stride = depth_at(1u);
    var depth = Place(0);
{% if tile.prefetch %}
    var touched = 0u;
{% endif %}

    for (var k = 0u; k < steps; k++) {
{% if tile.prefetch %}
        // Gathers do not start the CPU's prefetcher. Plain loads of each cache line ahead do.
        // Only the first tile needs them, since the others find the panel in the cache.
        let ahead = 4u * min(k + 2u, {{ k_quads }} - 1u);
        if (top == 0u) {
            @unroll for (var n = 0u; n < 8u; n++) {
                touched |= bitcast<u32>(load4_b(matrix, panel, ahead + n / 2u, n % 2u * 4u).x);
            }
        }
{% endif %}
        var b = Four();
        @unroll for (var part = 0u; part < 4u; part++) {
            b[part] = load4_b(matrix, panel, 4u * k + part, lane);
        }
{% if tile.broadcast %}
        @unroll for (var n = 0u; n < ROWS / 8u; n++) {
            let upper = cell_of_a(stack, rows[2u * n], depth);
            var lower = upper;
            if (subgroup_size < 8u) {
                lower = cell_of_a(stack, rows[2u * n + 1u], depth);
            }
            @unroll for (var r = 0u; r < 4u; r++) {
                sums[8u * n + r] = four_steps(subgroupBroadcast(upper, r), b, sums[8u * n + r]);
                let a = subgroupShuffle(lower, (4u + r) % subgroup_size);
                sums[8u * n + 4u + r] = four_steps(a, b, sums[8u * n + 4u + r]);
            }
        }
{% else %}
        @unroll for (var r = 0u; r < ROWS; r++) {
            sums[r] = four_steps(cell_of_a(stack, rows[r], depth), b, sums[r]);
        }
{% endif %}
        depth = deeper(depth, stride);
    }

{% if tile.prefetch %}
    // This never happens, which the compiler cannot know. So it keeps those loads.
    if (top > last) {
        sums[0] = Sum(vec4(touched));
    }
{% endif %}
    // A rolled loop over a copy, so that whatever is fused into the store is compiled once.
    var results = sums;
    let quad = panel * LANES + lane;
    if (quad < {{ n_quads }}) {
        for (var row = top; row < min(top + ROWS, {{ m }}); row++) {
            store4_y(stack, row, quad, results[row - top]);
        }
    }
}
