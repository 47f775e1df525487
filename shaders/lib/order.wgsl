// Keys whose order as unsigned integers is the order of the values that they stand for.

// Both zeros get one key, and NaN comes after everything else.
fn sort_key_f32(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    let key = select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
    return select(key, 0xffffffffu, is_nan(x));
}
