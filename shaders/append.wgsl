// Writes each x behind what the runs of its y hold already. The rest of y is left as it is.

fn kernel(item: u32) {
    let place = item / {{ length }} * {{ pitch }} + {{ start }} + item % {{ length }};
{% for n in range(count) %}
{% if by_fours %}
    {{ "store4_y" ~ n }}(place, {{ "load4_x" ~ n }}(item));
{% else %}
    {{ "store_y" ~ n }}(place, {{ "load_x" ~ n }}(item));
{% endif %}
{% endfor %}
}
