// Writes x behind what each run of y holds already. The rest of y is left as it is.

fn kernel(item: u32) {
    let place = item / {{ length }} * {{ pitch }} + {{ start }} + item % {{ length }};
{% if by_fours %}
    store4_y(place, load4_x(item));
{% else %}
    store_y(place, load_x(item));
{% endif %}
}
