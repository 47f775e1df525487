// One of Winograd's three transforms: each square tile of x becomes T @ tile @ transpose(T).
// An invocation owns four channels of a tile. Tiles of y that overhang its edges are cut off.
{% macro weighted(weights, prefix, suffix) -%}
{% for weight in weights %}{% if weight %}
 + {{ prefix ~ loop.index0 ~ suffix }} * {{ weight }}{% endif %}{% endfor %}
{%- endmacro %}

fn kernel(item: u32) {
    let quad = item % {{ quads }};
    let tile = item / {{ quads }};
    let across = tile % {{ tiles_across }};
    let down = tile / {{ tiles_across }} % {{ tiles_down }};
    let image = tile / ({{ tiles_across }} * {{ tiles_down }});
{% for column in range(matrix[0] | length) %}
{% for row in range(matrix[0] | length) %}
    let {{ "x" ~ row ~ "_" ~ column }} = load4_x(image, down, {{ row }}, across, {{ column }}, quad);
{% endfor %}
{% for weights in matrix %}
    let {{ "half" ~ loop.index0 ~ "_" ~ column }} = vec4f(){{ weighted(weights, "x", "_" ~ column) }};
{% endfor %}
{% endfor %}

    var cells = array(
{% for row in range(matrix | length) %}
{% for weights in matrix %}
        vec4f(){{ weighted(weights, "half" ~ row ~ "_", "") }},
{% endfor %}
{% endfor %}
    );
    const SIDE = {{ matrix | length }};
    for (var cell = 0u; cell < SIDE * SIDE; cell++) {
        let row = down * SIDE + cell / SIDE;
        let column = across * SIDE + cell % SIDE;
        if (row < {{ height }} && column < {{ width }}) {
            store4_y(image, row, column, quad, cells[cell]);
        }
    }
}
