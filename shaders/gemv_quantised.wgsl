{# The GEMV for a b that holds codes of a few bits, packed along K into words. #}
{% extends "gemv.wgsl" %}

{% block stretch %}
const BITS = {{ bits }};
const WORDS = {{ depth * bits // 32 }};
const CELLS_PER_WORD = 8u / BITS;

// Codes are first masked to bytes, which GPUs turn into floats in one instruction.
fn codes(words: vec4u, place: u32) -> vec4f {
    let bytes = (words >> vec4(place * BITS % 8u)) & vec4(((1u << BITS) - 1u) * 0x01010101u);
    let code = (bytes >> vec4(place * BITS / 8u * 8u)) & vec4(0xffu);
{% if looks_up %}
    return vec4(load_book(code.x), load_book(code.y), load_book(code.z), load_book(code.w));
{% else %}
    return vec4f(vec4i(code));
{% endif %}
}

// A stretch lies in one block, so its scale and zero point are applied once, to its sum.
fn with_stretch(before: Sums, rows: array<Row, ROWS>, at: Columns, number: u32) -> Sums {
    let block = number / {{ block_size // depth }};
    let zeros = load4_zeros(at.matrix, at.panel, block, at.quad);
    let scales = load4_scales(at.matrix, at.panel, block, at.quad);
    var products = Sums();
    var a_sums = Sums();
{% if tile.rows == 1 %}
    var fetched = array<vec4u, WORDS>();
    @unroll for (var w = 0u; w < WORDS; w++) {
        fetched[w] = load4_b(at.matrix, at.panel, number * WORDS + w, at.quad);
    }
    @unroll for (var w = 0u; w < WORDS; w++) {
        let words = fetched[w];
{% else %}
    // With several rows, loading all of a stretch ahead would take too many registers.
    for (var w = 0u; w < WORDS; w++) {
        let words = load4_b(at.matrix, at.panel, number * WORDS + w, at.quad);
{% endif %}
        @unroll for (var cell = 0u; cell < CELLS_PER_WORD; cell++) {
            var b = Four();
            @unroll for (var part = 0u; part < 4u; part++) {
                b[part] = codes(words, 4u * cell + part);
            }
            @unroll for (var r = 0u; r < ROWS; r++) {
                let a = cell_of_a(rows[r], (number * WORDS + w) * CELLS_PER_WORD + cell);
                products[r] = four_steps(a, b, products[r]);
                a_sums[r] += a;
            }
        }
    }
    var sums = before;
    @unroll for (var r = 0u; r < ROWS; r++) {
        sums[r] = fma(products[r] - zeros * dot(a_sums[r], vec4(1.0)), scales, sums[r]);
    }
    return sums;
}
{% endblock %}
