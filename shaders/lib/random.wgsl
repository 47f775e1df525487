// Random numbers as a pure function of a key and a position, so that any shader can make any of
// them. The generator is Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw,
// "Parallel random numbers: as easy as 1, 2, 3" (2011).

fn threefry_round(state: vec2u, turn: u32) -> vec2u {
    let sum = state.x + state.y;
    return vec2u(sum, sum ^ ((state.y << turn) | (state.y >> (32u - turn))));
}

fn threefry_rounds(state: vec2u, turns: vec4u) -> vec2u {
    let halfway = threefry_round(threefry_round(state, turns.x), turns.y);
    return threefry_round(threefry_round(halfway, turns.z), turns.w);
}

fn threefry(key: vec2u, counter: vec2u) -> vec2u {
    let first = vec4u(13u, 15u, 26u, 6u);
    let second = vec4u(17u, 29u, 16u, 24u);
    let keys = vec3u(key, key.x ^ key.y ^ 0x1bd11bdau);
    var state = counter + key;
    state = threefry_rounds(state, first) + keys.yz + vec2u(0u, 1u);
    state = threefry_rounds(state, second) + keys.zx + vec2u(0u, 2u);
    state = threefry_rounds(state, first) + keys.xy + vec2u(0u, 3u);
    state = threefry_rounds(state, second) + keys.yz + vec2u(0u, 4u);
    return threefry_rounds(state, first) + keys.zx + vec2u(0u, 5u);
}

// From 0 up to, but never, 1.
fn uniform_of(word: u32) -> f32 {
    return f32(word >> 8u) * 0x1p-24f;
}

// Exponentially distributed, never 0 or infinite, and finest near 0.
fn exponential_of(word: u32) -> f32 {
    return -log1p_f32(-min((f32(word) + 0.5) * 0x1p-32f, 0x1.fffffep-1f));
}

// Box and Muller's transform.
fn normal_of(words: vec2u) -> f32 {
    let direction = sine_of(words.y & 3u, (uniform_of(words.y) - 0.5) * QUARTER_TURN);
    return sqrt(2.0 * exponential_of(words.x)) * direction;
}
