// y = a @ b for a few rows, where all the time goes into reading b. So each cell of it is read
// once, for all ROWS rows. ACROSS lanes lie side by side, four columns each, and DOWN split K.
{% from "macros/rows.wgsl" import statistics with context %}
{% include "macros/arithmetic.wgsl" %}
{% include "macros/stacks.wgsl" %}

const ROWS = {{ tile.rows }};
const ACROSS = {{ tile.across }};
const DOWN = LANES / ACROSS;
const PANEL_QUADS = {{ panel // 4 }};

alias Sums = array<Sum, ROWS>;
struct Row { stack: u32, number: u32, mean: f32, gain: f32 }
struct Columns { matrix: u32, panel: u32, quad: u32 }

{% if norm %}
// The rows of a are those of x, normalised. Every workgroup does that anew, to spare a dispatch.
{{ statistics(norm.centre, norm.epsilon, width, k_quads, lanes) }}

fn row_at(stack: u32, number: u32, lane: u32) -> Row {
    let found = statistics(stack * {{ m }} + number, lane);
    return Row(stack, number, found.x, found.y);
}

fn cell_of_a(row: Row, k: u32) -> Cell {
    let x = cell_less(row.stack * {{ m }} + row.number, k, row.mean);
    return apply4_a(row.stack, row.number, k, x * row.gain);
}
{% else %}
fn row_at(stack: u32, number: u32, lane: u32) -> Row { return Row(stack, number, 0.0, 1.0); }
fn cell_of_a(row: Row, k: u32) -> Cell { return load4_a(row.stack, row.number, k); }
{% endif %}

{% block stretch %}
// A stretch is what a lane takes of K at a time.
fn with_stretch(before: Sums, rows: array<Row, ROWS>, at: Columns, k: u32) -> Sums {
    var sums = before;
    var b = Four();
    @unroll for (var part = 0u; part < 4u; part++) {
        b[part] = load4_b(at.matrix, at.panel, 4u * k + part, at.quad);
    }
    @unroll for (var r = 0u; r < ROWS; r++) {
        sums[r] = four_steps(cell_of_a(rows[r], k), b, sums[r]);
    }
    return sums;
}
{% endblock %}

var<workgroup> partial: array<Sum, ROWS * LANES>;

fn kernel(group: u32, lane: u32) {
    let top = group % {{ tiles_down }} * ROWS;
    let left = group / {{ tiles_down }} % {{ tiles_across }} * ACROSS;
    let stack = group / ({{ tiles_down }} * {{ tiles_across }});
    let quad = left + lane % ACROSS;
    var rows = array<Row, ROWS>();
    @unroll for (var r = 0u; r < ROWS; r++) {
        rows[r] = row_at(stack, min(top + r, {{ m }} - 1u), lane);
    }

    let columns = Columns(matrix_for(stack), left / PANEL_QUADS, quad % PANEL_QUADS);
    let stretches = steps_for(stack, {{ stretches }});

    // With DOWN = 1 all lanes are seen to load the same cell of a, which a CPU then does once.
    var sums = Sums();
    for (var number = lane / ACROSS % DOWN; number < stretches; number += DOWN) {
        sums = with_stretch(sums, rows, columns, number);
    }

{% if tile.down == 1 %}
    @unroll for (var r = 0u; r < ROWS; r++) {
        if (top + r < {{ m }} && quad < {{ n_quads }}) {
            store4_y(stack, top + r, quad, sums[r]);
        }
    }
{% else %}
    @unroll for (var r = 0u; r < ROWS; r++) {
        partial[r * LANES + lane] = sums[r];
    }
    workgroupBarrier();
    let r = lane / ACROSS;
    if (r < ROWS && top + r < {{ m }} && quad < {{ n_quads }}) {
        var sum = Sum(0);
        for (var other = 0u; other < DOWN; other++) {
            sum += partial[r * LANES + other * ACROSS + lane % ACROSS];
        }
        store4_y(stack, top + r, quad, sum);
    }
{% endif %}
}
