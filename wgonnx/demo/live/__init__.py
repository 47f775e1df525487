"""`wgonnx demo --live`: draw a digit, and watch the model read it.

layout      where the panels lie
pad         the ink that the mouse leaves
lettering   the words and numerals, as a texture
painter     draws the panels from buffers, with shaders/demo/live.wgsl
window      events in, frames out
"""
