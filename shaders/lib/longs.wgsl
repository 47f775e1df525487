// Four words as two native 64-bit integers. These need the feature shader-int64.

fn split_longs(x: vec2<u64>) -> vec4u {
    return vec4u(u32(x.x), u32(x.x >> 32u), u32(x.y), u32(x.y >> 32u));
}

fn join_longs(x: vec4u) -> vec2<u64> {
    return vec2(u64(x.x) | (u64(x.y) << 32u), u64(x.z) | (u64(x.w) << 32u));
}

fn split_long(long: u64) -> vec2u { return vec2(u32(long), u32(long >> 32u)); }

fn join_long(words: vec2u) -> u64 { return u64(words.x) | (u64(words.y) << 32u); }
