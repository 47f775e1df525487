{# The inner product of every GEMM: four steps along K, for one row and four columns. #}
{% macro accumulate(sum, a, b, element) %}
{% for part in "xyzw" %}
{% if element.kind == "f" %}
    {{ sum }} = fma(vec4({{ a }}.{{ part }}), {{ b }}_{{ part }}, {{ sum }});
{% else %}
    {{ sum }} += {{ a }}.{{ part }} * {{ b }}_{{ part }};
{% endif %}
{% endfor %}
{% endmacro %}
