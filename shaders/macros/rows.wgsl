{# What the kernels on rows share. #}
{% from "macros/teams.wgsl" import team_fold with context %}

{# A `Cell` is four elements if the width of a row allows it, and else one. #}
{% macro cells(by_fours, shifts=true) %}
{% if by_fours %}
fn load_cell(row: u32, cell: u32) -> Cell { return load4_x(row, cell); }
fn cell_fenced(cell: Cell) -> Cell { return fenced4(cell); }
fn cell_sum(cell: Cell) -> f32 { return (cell.x + cell.y) + (cell.z + cell.w); }
fn cell_max(cell: Cell) -> f32 { return max(max(cell.x, cell.y), max(cell.z, cell.w)); }
{% else %}
fn load_cell(row: u32, cell: u32) -> Cell { return load_x(row, cell); }
fn cell_fenced(cell: Cell) -> Cell { return fenced(cell); }
fn cell_sum(cell: Cell) -> f32 { return cell; }
fn cell_max(cell: Cell) -> f32 { return cell; }
{% endif %}

// A cell less a value that was found in the row. Whatever is fused into the load stays out of the
// subtraction, and so does whatever comes after it.
fn cell_less(row: u32, cell: u32, found: f32) -> Cell {
{% if shifts %}
    return cell_fenced(cell_fenced(load_cell(row, cell)) - found);
{% else %}
    return load_cell(row, cell);  // This kernel subtracts only 0.
{% endif %}
}
{% endmacro %}

{# Defines `statistics(row, lane)`: a row's mean, or 0, and the gain that normalises it. #}
{% macro statistics(centre, epsilon, width, count, team, by_fours=true, subgroups=false) %}
const TEAM = {{ team }};
{{ cells(by_fours, centre) }}
{{ team_fold("team_sum", "a + b", team, subgroups and "subgroupAdd") }}

// The mean is taken first: the mean of squares less the squared mean cancels badly.
fn statistics(row: u32, lane: u32) -> vec2f {
{% if centre %}
    // Counting from the first element keeps the sum small where the mean is large.
    let origin = cell_max(load_cell(row, 0u));
    var sum = Cell(0);
    for (var cell = lane % TEAM; cell < {{ count }}; cell += TEAM) {
        sum += cell_less(row, cell, origin);
    }
    let mean = origin + team_sum(cell_sum(sum), lane) / f32({{ width }});
{% else %}
    let mean = 0.0;
{% endif %}
    var squares = Cell(0);
    for (var cell = lane % TEAM; cell < {{ count }}; cell += TEAM) {
        let value = cell_less(row, cell, mean);
        squares += value * value;
    }
    let variance = team_sum(cell_sum(squares), lane) / f32({{ width }});
    return vec2(mean, 1.0 / sqrt(variance + {{ epsilon }}));
}
{% endmacro %}
