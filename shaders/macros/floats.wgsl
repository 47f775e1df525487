{# Arithmetic on `element`, for the templates that serve both float32 and float64. #}

{% macro operation(name, symbol, a, b) -%}
{{ name ~ "_f64(" ~ a ~ ", " ~ b ~ ")" if element == "float64" else a ~ " " ~ symbol ~ " " ~ b }}
{%- endmacro %}

{% macro subtract(a, b) %}{{ operation("subtract", "-", a, b) }}{% endmacro %}
{% macro multiply(a, b) %}{{ operation("multiply", "*", a, b) }}{% endmacro %}
{% macro divide(a, b) %}{{ operation("divide", "/", a, b) }}{% endmacro %}
{% macro equal(a, b) %}{{ operation("equal", "==", a, b) }}{% endmacro %}
{% macro less(a, b) %}{{ operation("less", "<", a, b) }}{% endmacro %}

{% macro negate(x) -%}
{{ "negate_f64(" ~ x ~ ")" if element == "float64" else "-" ~ x }}
{%- endmacro %}

{% macro is_nan(x) %}{{ "is_nan_f64" if element == "float64" else "is_nan" }}({{ x }}){% endmacro %}
{% macro zero() %}{{ "vec2u()" if element == "float64" else "0.0" }}{% endmacro %}
