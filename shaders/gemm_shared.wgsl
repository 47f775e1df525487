// y = a @ b, for real GPUs. A workgroup owns a tile of y and walks along K, or along one piece of
// it, passing slabs of a and b through workgroup memory. Each lane sums ROWS by QUADS vec4s.
//
// Past the edge of a or b a lane loads the last row or column again. So no load waits behind a
// branch, and all those of a slab are in flight together.
{% include "macros/arithmetic.wgsl" %}
{% include "macros/operands.wgsl" %}
{% include "macros/stacks.wgsl" %}

const ROWS = {{ tile.rows }};
const QUADS = {{ tile.quads }};
const ACROSS = {{ tile.across }};
const DOWN = LANES / ACROSS;
const TILE_ROWS = DOWN * ROWS;
const TILE_QUADS = ACROSS * QUADS;
const PANEL_QUADS = {{ panel // 4 }};
const SLAB = {{ tile.depth // 4 }};

// A lane fetches one depth of several rows of a, and one quad of several rows of b.
const A_STRIDE = LANES / SLAB;
const A_LOADS = TILE_ROWS / A_STRIDE;
const B_STRIDE = LANES / TILE_QUADS;
const B_LOADS = 4u * SLAB / B_STRIDE;

// The spare column spreads the rows of a over the memory banks.
var<workgroup> a_slab: array<Cell, TILE_ROWS * (SLAB + 1u)>;
var<workgroup> b_slab: array<Cell, 4u * SLAB * TILE_QUADS>;
{% if scaled %}
// Each slab is one block of a quantised product, with a scale for each row and each column.
var<workgroup> a_scales: array<f32, LANES>;
var<workgroup> b_scales: array<vec4f, LANES>;
{% endif %}

// Where K ends within a slab, both operands become zeros: a zero would not cancel an infinity.
fn is_inside(k: u32) -> bool { return ({{ ragged }} == 0u) | (k < {{ k_quads }}); }

fn fetch_a(stack: u32, row: Place, depth: Place, k: u32) -> Cell {
    let cell = cell_of_a(stack, row, select(Place(0), depth, is_inside(k)));
    return Cell(select(Loaded(0), cell, is_inside(k)));
}

fn fetch_b(matrix: u32, k: u32, quad: u32) -> Cell {
    let inside = is_inside(k / 4u);
    let cell = load4_b(matrix, quad / PANEL_QUADS, select(0u, k, inside), quad % PANEL_QUADS);
    return Cell(select(Loaded(0), cell, inside));
}

fn with_slab(before: array<Sum, ROWS * QUADS>, x: u32, y: u32) -> array<Sum, ROWS * QUADS> {
    var sums = before;
    for (var k = 0u; k < SLAB; k++) {
        var b = array<Four, QUADS>();
        @unroll for (var q = 0u; q < QUADS; q++) {
            @unroll for (var part = 0u; part < 4u; part++) {
                b[q][part] = b_slab[(4u * k + part) * TILE_QUADS + q * ACROSS + x];
            }
        }
        @unroll for (var r = 0u; r < ROWS; r++) {
            let a = a_slab[(r * DOWN + y) * (SLAB + 1u) + k];
            @unroll for (var q = 0u; q < QUADS; q++) {
                sums[r * QUADS + q] = four_steps(a, b[q], sums[r * QUADS + q]);
            }
        }
    }
    return sums;
}

fn kernel(group: u32, lane: u32) {
    let left = group % {{ tiles_across }} * TILE_QUADS;
    let top = group / {{ tiles_across }} % {{ tiles_down }} * TILE_ROWS;
    let piece = group / ({{ tiles_across }} * {{ tiles_down }});
    let stack = piece / {{ pieces }};
    let matrix = matrix_for(stack);
    let first = piece % {{ pieces }} * {{ piece_quads }};
    let end = min(first + {{ piece_quads }}, steps_for(stack, {{ k_quads }}));
    let x = lane % ACROSS;
    let y = lane / ACROSS;

    var rows = array<Place, A_LOADS>();
    @unroll for (var n = 0u; n < A_LOADS; n++) {
        rows[n] = row_at(min(top + n * A_STRIDE + lane / SLAB, {{ m }} - 1u));
    }
    let quad = min(left + lane % TILE_QUADS, {{ n_quads }} - 1u);
    let stride = depth_at(SLAB);
    var depth = depth_at(first + lane % SLAB);
{% set widens = scaled or arithmetic == "halves" %}
    var sums = array<{% if widens %}vec4f{% else %}Sum{% endif %}, ROWS * QUADS>();

    for (var start = first; start < end; start += SLAB) {
        var a = array<Cell, A_LOADS>();
        var b = array<Cell, B_LOADS>();
        @unroll for (var n = 0u; n < A_LOADS; n++) {
            a[n] = fetch_a(stack, rows[n], depth, start + lane % SLAB);
        }
        @unroll for (var n = 0u; n < B_LOADS; n++) {
            b[n] = fetch_b(matrix, 4u * start + n * B_STRIDE + lane / TILE_QUADS, quad);
        }
{% if scaled %}
        let block = start / SLAB;
        a_scales[lane] = load_a_scales(min(top + lane % TILE_ROWS, {{ m }} - 1u), block);
        b_scales[lane] = load4_b_scales(quad / PANEL_QUADS, block, quad % PANEL_QUADS);
{% endif %}
        @unroll for (var n = 0u; n < A_LOADS; n++) {
            a_slab[(n * A_STRIDE + lane / SLAB) * (SLAB + 1u) + lane % SLAB] = a[n];
        }
        @unroll for (var n = 0u; n < B_LOADS; n++) {
            b_slab[n * LANES + lane] = b[n];
        }
        depth = deeper(depth, stride);
        workgroupBarrier();

{% if widens %}
        // Only one slab is summed in the narrow type. Slabs add up in float32.
        let slab = with_slab(array<Sum, ROWS * QUADS>(), x, y);
        @unroll for (var n = 0u; n < ROWS * QUADS; n++) {
{% if scaled %}
            let scale = a_scales[n / QUADS * DOWN + y] * b_scales[n % QUADS * ACROSS + x];
            sums[n] = fma(vec4f(slab[n]), scale, sums[n]);
{% else %}
            sums[n] += vec4f(slab[n]);
{% endif %}
        }
{% else %}
        sums = with_slab(sums, x, y);
{% endif %}
        workgroupBarrier();
    }

    @unroll for (var n = 0u; n < ROWS * QUADS; n++) {
        let row = top + n / QUADS * DOWN + y;
        let column = left + n % QUADS * ACROSS + x;
        if (row < {{ m }} && column < {{ n_quads }}) {
            store4_y(piece, row, column, sums[n]);
        }
    }
}
