{# What the kernels on rows share. A row belongs to a team of lanes, which may be just one. #}

{# A cell is four elements if the width of a row allows it, and else one. #}
{% macro cells(by_fours) %}
{% if by_fours %}
alias Cell = vec4f;
fn load_cell(row: u32, cell: u32) -> Cell { return load4_x(row, cell); }
fn store_cell(row: u32, cell: u32, value: Cell) { store4_y(row, cell, value); }
fn cell_sum(cell: Cell) -> f32 { return (cell.x + cell.y) + (cell.z + cell.w); }
fn cell_max(cell: Cell) -> f32 { return max(max(cell.x, cell.y), max(cell.z, cell.w)); }
{% else %}
alias Cell = f32;
fn load_cell(row: u32, cell: u32) -> Cell { return load_x(row, cell); }
fn store_cell(row: u32, cell: u32, value: Cell) { store_y(row, cell, value); }
fn cell_sum(cell: Cell) -> f32 { return cell; }
fn cell_max(cell: Cell) -> f32 { return cell; }
{% endif %}
{% endmacro %}

{# Defines `name(value, lane)`, which gives every lane of a team the fold of their values. #}
{% macro team_fold(name, combine, team, builtin=none) %}
{% if team > 1 %}
var<workgroup> {{ name }}_partial: array<f32, LANES>;
{% endif %}

fn {{ name }}(mine: f32, lane: u32) -> f32 {
    var a = mine;
{% if builtin %}
    // The team is the workgroup. Each subgroup folds all of it, whatever its own size may be.
    {{ name }}_partial[lane] = a;
    workgroupBarrier();
    let first = subgroupExclusiveAdd(1u);
    let stride = subgroupAdd(1u);
    a = {{ name }}_partial[first];
    for (var n = first + stride; n < LANES; n += stride) {
        let b = {{ name }}_partial[n];
        a = {{ combine }};
    }
    workgroupBarrier();
    a = {{ builtin }}(a);
{% elif team > 1 %}
    {# Folding eight values a round takes few barriers, and the same order in every lane. #}
{% for stride in (1, 8, 64) if stride < team %}
{% set count = [8, team // stride] | min %}
    {{ name }}_partial[lane] = a;
    workgroupBarrier();
    a = {{ name }}_partial[lane & ~{{ (count - 1) * stride }}];
    for (var n = 1u; n < {{ count }}; n++) {
        let b = {{ name }}_partial[(lane & ~{{ (count - 1) * stride }}) + n * {{ stride }}];
        a = {{ combine }};
    }
    workgroupBarrier();
{% endfor %}
{% endif %}
    return a;
}
{% endmacro %}
