{# A team is a run of neighbouring lanes that share a job. It may be just one lane. #}

{# Defines `name(value, lane)`, which gives every lane of a team the fold of their values. #}
{% macro team_fold(name, combine, team, builtin=none, type="f32") %}
{% if team > 1 %}
var<workgroup> {{ name }}_partial: array<{{ type }}, LANES>;
{% endif %}

fn {{ name }}(mine: {{ type }}, lane: u32) -> {{ type }} {
    var a = mine;
{% if builtin %}
    // The team is the workgroup. Each subgroup folds all of it, whatever its own size may be.
    {{ name }}_partial[lane] = a;
    workgroupBarrier();
    let first = subgroupExclusiveAdd(1u);
    let stride = subgroupAdd(1u);
    a = {{ name }}_partial[first];
    for (var n = first + stride; n < LANES; n += stride) {
        let b = {{ name }}_partial[n];
        a = {{ combine }};
    }
    workgroupBarrier();
    a = {{ builtin }}(a);
{% elif team > 1 %}
    {# Folding eight values a round takes few barriers, and the same order in every lane. #}
{% for stride in (1, 8, 64) if stride < team %}
{% set count = [8, team // stride] | min %}
    {{ name }}_partial[lane] = a;
    workgroupBarrier();
    a = {{ name }}_partial[lane & ~{{ (count - 1) * stride }}];
    for (var n = 1u; n < {{ count }}; n++) {
        let b = {{ name }}_partial[(lane & ~{{ (count - 1) * stride }}) + n * {{ stride }}];
        a = {{ combine }};
    }
    workgroupBarrier();
{% endfor %}
{% endif %}
    return a;
}
{% endmacro %}
