// Packs each four 8-bit codes into a word of signed bytes, in which 0 stands for the middle code.

fn kernel(item: u32) {
    let bytes = ((vec4u(load4_x(item)) - {{ middle }}) & vec4(0xffu)) << vec4(0u, 8u, 16u, 24u);
    store_y(item, bytes.x | bytes.y | bytes.z | bytes.w);
}
