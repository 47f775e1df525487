// Pairs of words as native 64-bit integers. These need the feature shader-int64.

fn split_long(x: u64) -> vec2u { return vec2(u32(x), u32(x >> 32u)); }

fn join_long(x: vec2u) -> u64 { return u64(x.x) | (u64(x.y) << 32u); }

fn split_longs(x: vec2<u64>) -> vec4u { return vec4(split_long(x.x), split_long(x.y)); }

fn join_longs(x: vec4u) -> vec2<u64> { return vec2(join_long(x.xy), join_long(x.zw)); }
