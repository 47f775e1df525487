// y = a @ b for one row at a time, on real GPUs. A workgroup owns a panel of b: eight lanes span
// its columns and the others split K, so that together they read it in order.
{% from "macros/gemm.wgsl" import accumulate %}

const ACROSS = {{ panel // 4 }};
var<workgroup> partial: array<vec4<{{ element }}>, LANES>;

fn kernel(group: u32, lane: u32) {
    let row = group % {{ tiles_down }};
    let panel = group / {{ tiles_down }} % {{ tiles_across }};
    let stack = group / ({{ tiles_down }} * {{ tiles_across }});
    var sum = vec4<{{ element }}>();
    for (var k = lane / ACROSS; k < {{ k_quads }}; k += LANES / ACROSS) {
{% for part in "xyzw" %}
        let b_{{ part }} = load4_b(stack, panel, 4u * k + {{ loop.index0 }}, lane % ACROSS);
{% endfor %}
        let a = load4_a(stack, row, k);
        {{ accumulate("sum", "a", "b", element) }}
    }
    partial[lane] = sum;
    workgroupBarrier();

    let quad = panel * ACROSS + lane;
    if (lane < ACROSS && quad < {{ n_quads }}) {
        for (var other = lane + ACROSS; other < LANES; other += ACROSS) {
            sum += partial[other];
        }
        store4_y(stack, row, quad, sum);
    }
}
