// Where the cells of a product's operands lie. A `Place` is a row of a, or a depth along K.

{% if row_sizes %}
// A convolution's rows count (image, y, x), and its depths (tap row, tap column, channel quad).
// Dividing them out is slow, so kernels do it before their loop, which then only adds and carries.
alias Place = vec3u;

fn digits(number: u32, sizes: vec2u) -> Place {
    let rest = number / sizes.y;
    return Place(rest / sizes.x, rest % sizes.x, number % sizes.y);
}

fn depth_sizes() -> vec2u { return vec2({{ depth_sizes[0] }}, {{ depth_sizes[1] }}); }
fn depth_at(k: u32) -> Place { return digits(k, depth_sizes()); }
fn row_at(row: u32) -> Place { return digits(row, vec2({{ row_sizes[0] }}, {{ row_sizes[1] }})); }

fn deeper(depth: Place, stride: Place) -> Place {
    var sum = depth + stride;
    sum = select(sum, Place(sum.x, sum.y + 1u, sum.z - depth_sizes().y), sum.z >= depth_sizes().y);
    return select(sum, Place(sum.x + 1u, sum.y - depth_sizes().x, sum.z), sum.y >= depth_sizes().x);
}

fn cell_of_a(stack: u32, row: Place, depth: Place) -> Loaded {
    return load4_a(stack, row.x, row.y, row.z, depth.x, depth.y, depth.z);
}
{% else %}
alias Place = u32;
fn depth_at(k: u32) -> Place { return k; }
fn row_at(row: u32) -> Place { return row; }
fn deeper(depth: Place, stride: Place) -> Place { return depth + stride; }
fn cell_of_a(stack: u32, row: Place, depth: Place) -> Loaded { return load4_a(stack, row, depth); }
{% endif %}
