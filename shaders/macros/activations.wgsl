{# The functions that a recurrent cell may apply to `x`. `p` holds their alpha and beta. #}
{% macro activation(name, p) %}
{% if name == "relu" %}max(x, 0.0)
{%- elif name == "tanh" %}tanh_f32(x)
{%- elif name == "sigmoid" %}sigmoid_f32(x)
{%- elif name == "softsign" %}x / (1.0 + abs(x))
{%- elif name == "softplus" %}softplus_f32(x)
{%- elif name == "affine" %}{{ p[0] }} * x + {{ p[1] }}
{%- elif name == "elu" %}select(x, {{ p[0] }} * expm1_f32(x), x < 0.0)
{%- elif name == "hardsigmoid" %}saturate({{ p[0] }} * x + {{ p[1] }})
{%- elif name == "leakyrelu" %}select(x, {{ p[0] }} * x, x < 0.0)
{%- elif name == "scaledtanh" %}{{ p[0] }} * tanh_f32({{ p[1] }} * x)
{%- elif name == "thresholdedrelu" %}select(0.0, x, x > {{ p[0] }})
{%- endif %}
{% endmacro %}
