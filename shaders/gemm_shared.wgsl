// y = a @ b, for real GPUs. A workgroup owns a tile of y and walks along K, passing slabs of a and
// b through workgroup memory. Each invocation sums `rows` by `quads` vec4s in registers.
{% from "macros/gemm.wgsl" import accumulate %}

// In float16, a slab takes half the memory and is summed twice as fast. Slabs add up in float32.
alias Cell = vec4<{% if halved %}f16{% else %}{{ element }}{% endif %}>;
{% set sum = "slab_sum_" if halved else "sum_" %}

const ACROSS = {{ tile.across }};
const DOWN = LANES / ACROSS;
const TILE_ROWS = DOWN * {{ tile.rows }};
const TILE_QUADS = ACROSS * {{ tile.quads }};
const SLAB = {{ tile.depth // 4 }};

// The spare column spreads the rows of a over the memory banks.
var<workgroup> a_slab: array<Cell, TILE_ROWS * (SLAB + 1u)>;
var<workgroup> b_slab: array<Cell, 4u * SLAB * TILE_QUADS>;

fn fetch_a(stack: u32, top: u32, start: u32, slot: u32) {
    let row = slot / SLAB;
    let k = start + slot % SLAB;
    var value = vec4<{{ element }}>();
    if (top + row < {{ m }} && k < {{ k_quads }}) {
        value = load4_a(stack, top + row, k);
    }
    if (row < TILE_ROWS) {
        a_slab[slot + row] = Cell(value);
    }
}

fn fetch_b(stack: u32, left: u32, start: u32, slot: u32) {
    let k = 4u * start + slot / TILE_QUADS;
    let quad = left + slot % TILE_QUADS;
    var value = vec4<{{ element }}>();
    if (k < 4u * {{ k_quads }} && quad < {{ n_quads }}) {
        value = load4_b(stack, quad / {{ panel // 4 }}, k, quad % {{ panel // 4 }});
    }
    if (slot < 4u * SLAB * TILE_QUADS) {
        b_slab[slot] = Cell(value);
    }
}

fn put(stack: u32, row: u32, quad: u32, value: vec4<{{ element }}>) {
    if (row < {{ m }} && quad < {{ n_quads }}) {
        store4_y(stack, row, quad, value);
    }
}

fn kernel(group: u32, lane: u32) {
    let left = group % {{ tiles_across }} * TILE_QUADS;
    let top = group / {{ tiles_across }} % {{ tiles_down }} * TILE_ROWS;
    let stack = group / ({{ tiles_across }} * {{ tiles_down }});
    let x = lane % ACROSS;
    let y = lane / ACROSS;
{% for r in range(tile.rows) %}
{% for q in range(tile.quads) %}
    var {{ "sum_" ~ r ~ "_" ~ q }} = vec4<{{ element }}>();
{% endfor %}
{% endfor %}

    for (var start = 0u; start < {{ k_quads }}; start += SLAB) {
{% for first in range(0, tile.height * tile.depth // 4, lanes) %}
        fetch_a(stack, top, start, lane + {{ first }});
{% endfor %}
{% for first in range(0, tile.depth * tile.width // 4, lanes) %}
        fetch_b(stack, left, start, lane + {{ first }});
{% endfor %}
        workgroupBarrier();
{% for r in range(tile.rows) if halved %}
{% for q in range(tile.quads) %}
        var {{ sum ~ r ~ "_" ~ q }} = Cell(0);
{% endfor %}
{% endfor %}
        for (var k = 0u; k < SLAB; k++) {
{% for q in range(tile.quads) %}
{% for part in "xyzw" %}
            let {{ "b" ~ q ~ "_" ~ part }} =
                b_slab[(4u * k + {{ loop.index0 }}) * TILE_QUADS + x + {{ q }} * ACROSS];
{% endfor %}
{% endfor %}
{% for r in range(tile.rows) %}
            let {{ "a" ~ r }} = a_slab[(y + {{ r }} * DOWN) * (SLAB + 1u) + k];
{% for q in range(tile.quads) %}
            {{ accumulate(sum ~ r ~ "_" ~ q, "a" ~ r, "b" ~ q, element) }}
{% endfor %}
{% endfor %}
        }
{% for r in range(tile.rows) if halved %}
{% for q in range(tile.quads) %}
        {{ "sum_" ~ r ~ "_" ~ q }} += vec4f({{ sum ~ r ~ "_" ~ q }});
{% endfor %}
{% endfor %}
        workgroupBarrier();
    }

{% for r in range(tile.rows) %}
{% for q in range(tile.quads) %}
    put(stack, top + y + {{ r }} * DOWN, left + x + {{ q }} * ACROSS, {{ "sum_" ~ r ~ "_" ~ q }});
{% endfor %}
{% endfor %}
}
