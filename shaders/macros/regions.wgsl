{# Finds the invocation's four channels of a bin. `shares` invocations divide the bin's rows. #}
{% macro locate_bin(rows, columns, shares, quads) %}
let quad = item % {{ quads }};
    let share = item / {{ quads }} % {{ shares }};
    let number = item / {{ quads }} / {{ shares }};
    let bin = vec2u(number % {{ columns }}, number / {{ columns }} % {{ rows }});
    let region = number / ({{ columns }} * {{ rows }});
    let image = u32(load_images(region));
    let low = vec2f(load_boxes(region, 0u), load_boxes(region, 1u));
    let high = vec2f(load_boxes(region, 2u), load_boxes(region, 3u));
{%- endmacro %}
