// softmax(scores(q . k)) @ v, without ever storing the scores. An invocation keeps its queries and
// their sums in registers, and passes over the keys once, rescaling as the greatest score rises.
//
// For a prompt, every lane has queries of its own and all lanes read the same key, which may come
// through workgroup memory. For one token, the lanes share the query and split the keys.
{% from "macros/teams.wgsl" import team_fold with context %}
{% set mine = range(variant.queries) %}
{% set team = lanes if variant.split_keys else 1 %}

{% if variant.staged %}
const STAGED = {{ variant.staged }};
var<workgroup> keys: array<vec4f, STAGED * {{ key_quads }}>;
var<workgroup> values: array<vec4f, STAGED * {{ value_quads }}>;

fn stage(stack: u32, head: u32, first: u32, lane: u32) {
    let count = min(STAGED, {{ length }} - first);
    for (var slot = lane; slot < count * {{ key_quads }}; slot += LANES) {
        keys[slot] = load4_k(stack, head, first + slot / {{ key_quads }}, slot % {{ key_quads }});
    }
    for (var slot = lane; slot < count * {{ value_quads }}; slot += LANES) {
        let key = first + slot / {{ value_quads }};
        values[slot] = load4_v(stack, head, key, slot % {{ value_quads }});
    }
}
{% endif %}
{% if variant.split_keys %}
{{ team_fold("team_sum", "a + b", team) }}
{{ team_fold("team_max", "max(a, b)", team) }}
const MERGED = 4u;
var<workgroup> partial: array<vec4f, LANES * MERGED>;
{% endif %}

// A row in which every key is masked has no weight at all.
fn average(sum: vec4f, weight: f32) -> vec4f {
{% if zero_if_masked %}
    return select(sum / weight, vec4f(), weight == 0.0 || is_nan(weight));
{% else %}
    return select(sum / weight, vec4f(not_a_number()), weight == 0.0);
{% endif %}
}

fn kernel(group: u32, lane: u32) {
    let block = group % {{ blocks }};
    let head = group / {{ blocks }} % {{ heads }};
    let stack = group / {{ blocks * heads }};
{% for n in mine %}
{% if variant.split_keys %}
    let {{ "place" ~ n }} = block;
{% else %}
    let {{ "place" ~ n }} = (block * {{ variant.queries }} + {{ n }}) * LANES + lane;
{% endif %}
    let {{ "row" ~ n }} = min({{ "place" ~ n }}, {{ rows }} - 1u);
{% for d in range(key_quads) %}
    let {{ "q" ~ n ~ "_" ~ d }} = load4_q(stack, head, {{ "row" ~ n }}, {{ d }});
{% endfor %}
{% for d in range(value_quads) %}
    var {{ "sum" ~ n ~ "_" ~ d }} = vec4f();
{% endfor %}
    var {{ "peak" ~ n }} = LOWEST;
    var {{ "weight" ~ n }} = 0.0;
{% endfor %}

    for (var key = {{ "lane" if variant.split_keys else 0 }}; key < {{ length }}; key += {{ team }}) {
{% if variant.staged %}
        if (key % STAGED == 0u) {
            workgroupBarrier();
            stage(stack, head, key, lane);
            workgroupBarrier();
        }
{% endif %}
{% for n in mine %}
        var {{ "dot" ~ n }} = vec4f();
{% endfor %}
{% for d in range(key_quads) %}
{% if variant.staged %}
        let {{ "k" ~ d }} = keys[key % STAGED * {{ key_quads }} + {{ d }}];
{% else %}
        let {{ "k" ~ d }} = load4_k(stack, head, key, {{ d }});
{% endif %}
{% for n in mine %}
        {{ "dot" ~ n }} = fma({{ "q" ~ n ~ "_" ~ d }}, {{ "k" ~ d }}, {{ "dot" ~ n }});
{% endfor %}
{% endfor %}
{% for n in mine %}
        let {{ "score" ~ n }} =
            apply_scores(stack, head, {{ "row" ~ n }}, key, dot({{ "dot" ~ n }}, vec4f(1.0)));
        let {{ "higher" ~ n }} = max({{ "peak" ~ n }}, {{ "score" ~ n }});
        let {{ "fade" ~ n }} = softmax_weight({{ "peak" ~ n }} - {{ "higher" ~ n }});
        let {{ "share" ~ n }} = softmax_weight({{ "score" ~ n }} - {{ "higher" ~ n }});
        {{ "peak" ~ n }} = {{ "higher" ~ n }};
        {{ "weight" ~ n }} = fma({{ "weight" ~ n }}, {{ "fade" ~ n }}, {{ "share" ~ n }});
{% endfor %}
{% for d in range(value_quads) %}
{% if variant.staged %}
        let {{ "v" ~ d }} = values[key % STAGED * {{ value_quads }} + {{ d }}];
{% else %}
        let {{ "v" ~ d }} = load4_v(stack, head, key, {{ d }});
{% endif %}
{% for n in mine %}
{% set sum = "sum" ~ n ~ "_" ~ d %}
        {{ sum }} = fma({{ "v" ~ d }}, vec4({{ "share" ~ n }}), {{ sum }} * {{ "fade" ~ n }});
{% endfor %}
{% endfor %}
    }

{% if variant.split_keys %}
    let fade = softmax_weight(peak0 - team_max(peak0, lane));
    let weight = team_sum(weight0 * fade, lane);
    var sums = array({% for d in range(value_quads) %}{{ "sum0_" ~ d }} * fade, {% endfor %});
    for (var first = 0u; first < {{ value_quads }}; first += MERGED) {
        for (var n = 0u; n < MERGED; n++) {
            partial[n * LANES + lane] = sums[min(first + n, {{ value_quads - 1 }})];
        }
        workgroupBarrier();
        if (lane < MERGED && first + lane < {{ value_quads }}) {
            var sum = vec4f();
            for (var other = 0u; other < LANES; other++) {
                sum += partial[lane * LANES + other];
            }
            store4_y(stack, row0, head, first + lane, average(sum, weight));
        }
        workgroupBarrier();
    }
{% else %}
{% for n in mine %}
    if ({{ "place" ~ n }} < {{ rows }}) {
        var sums = array({% for d in range(value_quads) %}{{ "sum" ~ n ~ "_" ~ d }}, {% endfor %});
        for (var d = 0u; d < {{ value_quads }}; d++) {
            store4_y(stack, {{ "row" ~ n }}, head, d, average(sums[d], {{ "weight" ~ n }}));
        }
    }
{% endfor %}
{% endif %}
}
