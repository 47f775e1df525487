// What every product multiplies with. A cell is four steps along K for a, and four columns for b.

alias Loaded = vec4<{{ element }}>;
{% if arithmetic == "dots" %}
// Each word holds four signed bytes, which follow one another along K.
alias Cell = vec4u;
alias Sum = vec4i;
// For Metal, naga declares an operand anew at each call, so two calls cannot share one.
fn dot_bytes(a: u32, b: u32) -> i32 { return dot4I8Packed(a, b); }
fn multiply_add(a: u32, b: Cell, sum: Sum) -> Sum {
    return sum + vec4(dot_bytes(a, b.x), dot_bytes(a, b.y), dot_bytes(a, b.z), dot_bytes(a, b.w));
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
