// Rounds each block of 32 elements of x to signed bytes, four to a word, and gives its scale.
// Bytes go in the order in which shifting and masking finds the weights' codes in their words.

const PHASES = {{ 8 // bits }};

fn kernel(block: u32) {
    var x = array<vec4f, 8>();
    var peaks = vec4u();  // As bits, which order a NaN above all else: it must spoil the block.
    @unroll for (var n = 0u; n < 8u; n++) {
        x[n] = load4_x(block, n);
        peaks = max(peaks, bitcast<vec4u>(x[n]) & vec4(0x7fffffffu));
    }
    let peak = bitcast<f32>(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    store_scales(block, peak / 127.0);

    let gain = 127.0 / max(peak, 0x1p-120f);
    @unroll for (var half = 0u; half < 2u; half++) {
        var words = vec4u();
        @unroll for (var n = 0u; n < 16u; n++) {
            const k = n / (4u * PHASES) * 4u * PHASES + n % 4u * PHASES + n / 4u % PHASES;
            let code = i32(round(x[4u * half + k / 4u][k % 4u] * gain));
            words[n / 4u] |= (u32(code) & 0xffu) << (n % 4u * 8u);
        }
        store4_words(block, half, words);
    }
}
