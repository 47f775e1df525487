// Depthwise convolution. An invocation owns four channels of `run` neighbouring outputs, which
// share their weights and most of their inputs.

fn kernel(item: u32) {
    let quad = item % {{ quads }};
    let first = item / {{ quads }} % {{ runs }} * {{ run }};
    let line = item / ({{ quads }} * {{ runs }});
{% for n in range(run) %}
    var {{ "sum" ~ n }} = vec4<{{ element }}>();
{% endfor %}

    for (var row = 0u; row < {{ tap_rows }}; row++) {
{% for column in columns %}
        let {{ "x" ~ column }} =
            load4_x(line, row, min(first * {{ stride }} + {{ column }}, {{ width }} - 1u), quad);
{% endfor %}
{% for tap in range(taps) %}
        let {{ "w" ~ tap }} = load4_w(row, {{ tap }}, quad);
{% for n in range(run) %}
        {{ "sum" ~ n }} += {{ "x" ~ (n * stride + tap * gap) }} * {{ "w" ~ tap }};
{% endfor %}
{% endfor %}
    }

{% for n in range(run) %}
    if (first + {{ n }} < {{ count }}) {
        store4_y(line, first + {{ n }}, quad, {{ "sum" ~ n }});
    }
{% endfor %}
}
