// y = a @ b for one row at a time, where b holds codes of a few bits, packed along K into words.
// Each invocation owns four columns. `across` of them sit side by side, and `down` split K.
{% set per_word = 32 // bits %}

const ACROSS = {{ team.across }};
{% if team.down > 1 %}
var<workgroup> partial: array<vec4f, LANES>;
{% endif %}

// The product over `depth` steps of K that lie in one block, and so share a scale and a zero point.
fn stretch(row: u32, panel: u32, quad: u32, number: u32) -> vec4f {
    var sum = vec4f();
    var a_sum = vec4f();
{% for w in range(depth // per_word) %}
    {
        let word = number * {{ depth // per_word }} + {{ w }};
        let words = load4_b(panel, word, quad);
{% for q in range(per_word // 4) %}
        let {{ "a" ~ q }} = load4_a(row, word * {{ per_word // 4 }} + {{ q }});
        a_sum += {{ "a" ~ q }};
{% for part in "xyzw" %}
{% set shift = (4 * q + loop.index0) * bits %}
        sum = fma(codes(words, {{ shift }}), vec4({{ "a" ~ q }}.{{ part }}), sum);
{% endfor %}
{% endfor %}
    }
{% endfor %}
    let block = number / {{ block_size // depth }};
    sum -= load4_zeros(panel, block, quad) * dot(a_sum, vec4(1.0));
    return sum * load4_scales(panel, block, quad);
}

fn codes(words: vec4u, shift: u32) -> vec4f {
    return vec4f(vec4i((words >> vec4(shift)) & vec4({{ 2 ** bits - 1 }})));
}

fn kernel(group: u32, lane: u32) {
    let row = group % {{ rows }};
    let first = group / {{ rows }} * ACROSS;
    let panel = first / {{ panel // 4 }};
    let quad = first + lane % ACROSS;
    var sum = vec4f();
{% if team.down == 1 %}
    // All lanes are seen to load the same part of a, which a software adapter then does once.
    for (var number = 0u; number < {{ stretches }}; number++) {
{% else %}
    for (var number = lane / ACROSS; number < {{ stretches }}; number += {{ team.down }}) {
{% endif %}
        sum += stretch(row, panel, quad % {{ panel // 4 }}, number);
    }
{% if team.down > 1 %}
    partial[lane] = sum;
    workgroupBarrier();
{% endif %}

    if (lane < ACROSS && quad < {{ n_quads }}) {
{% if team.down > 1 %}
        for (var other = lane + ACROSS; other < LANES; other += ACROSS) {
            sum += partial[other];
        }
{% endif %}
        store4_y(row, quad, sum);
    }
}
