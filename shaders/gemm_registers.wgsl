// y = a @ b, for software adapters, where a load costs far more than arithmetic and a barrier more
// still. A workgroup is one SIMD vector of eight lanes. It owns `rows` rows of one panel of b,
// four columns to a lane, so that each load of b feeds many sums and all lanes share those of a.
{% from "macros/gemm.wgsl" import accumulate %}

fn kernel(group: u32, lane: u32{{ ", subgroup_size: u32" if tile.broadcast }}) {
    let top = group % {{ tiles_down }} * {{ tile.rows }};
    let panel = group / {{ tiles_down }} % {{ tiles_across }};
    let stack = group / ({{ tiles_down }} * {{ tiles_across }});
    let last = {{ m }} - 1u;
{% for r in range(tile.rows) %}
    var {{ "sum" ~ r }} = vec4<{{ element }}>();
{% endfor %}
{% if tile.prefetch %}
    var touched = 0u;
{% endif %}

    for (var k = 0u; k < {{ k_quads }}; k++) {
{% if tile.prefetch %}
        // Gathers do not start the CPU's prefetcher. Plain loads of each cache line ahead do.
        let ahead = 4u * min(k + 2u, {{ k_quads }} - 1u);
{% for line in range(8) %}
        touched |= bitcast<u32>(load4_b(stack, panel, ahead + {{ line // 2 }}, {{ line % 2 * 4 }}).x);
{% endfor %}
{% endif %}
{% for part in "xyzw" %}
        let b_{{ part }} = load4_b(stack, panel, 4u * k + {{ loop.index0 }}, lane);
{% endfor %}
{% for r in range(tile.rows) %}
{% if not tile.broadcast %}
        let {{ "a" ~ r }} = load4_a(stack, min(top + {{ r }}, last), k);
{% else %}
{% if r % 8 == 0 %}
        // Each lane fetches one of eight rows. Subgroups hold four lanes at least.
        let {{ "mine" ~ r }} = load4_a(stack, min(top + {{ r }} + lane % subgroup_size, last), k);
        var {{ "rest" ~ r }} = {{ "mine" ~ r }};
        if (subgroup_size < 8u) {
            {{ "rest" ~ r }} = load4_a(stack, min(top + {{ r + 4 }} + lane % 4u, last), k);
        }
{% endif %}
{% if r % 8 < 4 %}
        let {{ "a" ~ r }} = subgroupBroadcast({{ "mine" ~ (r - r % 8) }}, {{ r % 8 }});
{% else %}
        let {{ "a" ~ r }} = subgroupShuffle({{ "rest" ~ (r - r % 8) }}, {{ r % 8 }} % subgroup_size);
{% endif %}
{% endif %}
        {{ accumulate("sum" ~ r, "a" ~ r, "b", element) }}
{% endfor %}
    }

{% if tile.prefetch %}
    // This never happens, which the compiler cannot know. So it keeps those loads.
    if (top > last) {
        sum0 = vec4({{ element }}(touched));
    }
{% endif %}
    // A rolled loop, so that whatever is fused into the store is compiled once.
    var sums = array({% for r in range(tile.rows) %}{{ "sum" ~ r }}, {% endfor %});
    let quad = panel * LANES + lane;
    if (quad < {{ n_quads }}) {
        for (var row = top; row < min(top + {{ tile.rows }}, {{ m }}); row++) {
            store4_y(stack, row, quad, sums[row - top]);
        }
    }
}
