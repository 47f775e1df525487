// Computes a tensor element by element. All the work is in the generated load.

fn kernel(item: u32) {
{% if by_fours %}
    store4_y(item, load4_x(item));
{% else %}
    store_y(item, load_x(item));
{% endif %}
}
