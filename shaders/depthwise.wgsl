// Depthwise convolution. An invocation owns four channels of RUN neighbouring outputs, which
// share their weights and most of their inputs. It takes TAPS taps of a row at a time.

const RUN = {{ run }};
const TAPS = {{ unrolled }};
const STRIDE = {{ stride }};
const GAP = {{ gap }};

fn kernel(item: u32) {
    let quad = item % {{ quads }};
    let first = item / {{ quads }} % {{ runs }} * RUN;
    let line = item / ({{ quads }} * {{ runs }});
    var sums = array<vec4<{{ element }}>, RUN>();

    for (var row = 0u; row < {{ tap_rows }}; row++) {
        for (var start = 0u; start < {{ taps }}; start += TAPS) {
            // The columns that some tap of some output needs, counted from `left`.
            let left = first * STRIDE + start * GAP;
            var x = array<vec4<{{ element }}>, {{ columns | length }}>();
{% for column in columns %}
            x[{{ loop.index0 }}] =
                load4_x(line, row, min(left + {{ column }}, {{ width }} - 1u), quad);
{% endfor %}
{% for tap in range(unrolled) %}
            {
                let w = load4_w(row, start + {{ tap }}, quad);
{% for n in range(run) %}
                sums[{{ n }}] += x[{{ columns.index(n * stride + tap * gap) }}] * w;
{% endfor %}
            }
{% endfor %}
        }
    }

    @unroll for (var n = 0u; n < RUN; n++) {
        if (first + n < {{ count }}) {
            store4_y(line, first + n, quad, sums[n]);
        }
    }
}
