// What every product multiplies with. A cell is four steps along K for a, and four columns for b.

alias Loaded = vec4<{{ element }}>;
{% if arithmetic == "dots" %}
// Each word holds four signed bytes, which follow one another along K.
alias Cell = vec4u;
alias Sum = vec4i;
fn multiply_add(a: u32, b: Cell, sum: Sum) -> Sum {
    let low = vec2(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y));
    return sum + vec4(low, dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}
{% elif arithmetic == "halves" %}
alias Cell = vec4<f16>;
alias Sum = vec4<f16>;
fn multiply_add(a: f16, b: Cell, sum: Sum) -> Sum { return fma(vec4(a), b, sum); }
{% elif arithmetic == "mixed" %}
alias Cell = vec4<f16>;
alias Sum = vec4f;
fn multiply_add(a: f16, b: Cell, sum: Sum) -> Sum { return fma(vec4(f32(a)), vec4f(b), sum); }
{% elif element.kind == "f" %}
alias Cell = vec4f;
alias Sum = vec4f;
fn multiply_add(a: f32, b: Cell, sum: Sum) -> Sum { return fma(vec4(a), b, sum); }
{% else %}
alias Cell = vec4<{{ element }}>;
alias Sum = vec4<{{ element }}>;
fn multiply_add(a: {{ element }}, b: Cell, sum: Sum) -> Sum { return sum + a * b; }
{% endif %}

alias Four = array<Cell, 4>;

fn four_steps(a: Cell, b: Four, sum: Sum) -> Sum {
    let half = multiply_add(a.y, b[1], multiply_add(a.x, b[0], sum));
    return multiply_add(a.w, b[3], multiply_add(a.z, b[2], half));
}
