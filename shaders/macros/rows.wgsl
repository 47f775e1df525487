{# What the kernels on rows share. #}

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
