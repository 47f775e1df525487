// One pass of Stockham's FFT: merges `radix` transforms of length `done` into a longer one.
// Rows hold complex numbers. An invocation owns one butterfly.

{% set pairs = range(1, (radix + 1) // 2) %}
const STRIDE = {{ length // radix }};
const DONE = {{ done }};

// An input of the butterfly, turned by its twiddle factor.
fn arm(row: u32, butterfly: u32, number: u32) -> vec2f {
    let at = butterfly + number * STRIDE;
    let value = vec2f(load_x(row, at, 0u), load_x(row, at, 1u));
{% if done > 1 %}
    let turn = number * (butterfly % DONE) * (STRIDE / DONE);
    return value * load_roots(turn, 0u) + vec2f(-value.y, value.x) * load_roots(turn, 1u);
{% else %}
    return value;
{% endif %}
}

fn emit(row: u32, butterfly: u32, number: u32, value: vec2f) {
    let at = (butterfly / DONE * {{ radix }} + number) * DONE + butterfly % DONE;
    store_y(row, at, 0u, value.x);
    store_y(row, at, 1u, value.y);
}

fn kernel(item: u32) {
    let row = item / STRIDE;
    let butterfly = item % STRIDE;
{% for n in range(radix) %}
    let {{ "arm" ~ n }} = arm(row, butterfly, {{ n }});
{% endfor %}

    // Arms n and radix - n share their cosines and, but for the sign, their sines. So do outputs.
{% for k in range(radix // 2 + 1) %}
    {
        var even = arm0;
        var odd = vec2f();
    {% for n in pairs %}
        {% set cosine, sine = turns[n * k % radix] %}
        even += ({{ "arm" ~ n }} + {{ "arm" ~ (radix - n) }}) * {{ cosine }};
        odd += ({{ "arm" ~ n }} - {{ "arm" ~ (radix - n) }}) * {{ sine }};
    {% endfor %}
    {% if radix is even %}
        even += {{ "arm" ~ radix // 2 }} * {{ -1.0 if k is odd else 1.0 }};
    {% endif %}
        emit(row, butterfly, {{ k }}, even + vec2f(-odd.y, odd.x));
    {% if k in pairs %}
        emit(row, butterfly, {{ radix - k }}, even - vec2f(-odd.y, odd.x));
    {% endif %}
    }
{% endfor %}
}
