"""Random models, the properties that wgonnx must have on them, and ways to damage them."""
