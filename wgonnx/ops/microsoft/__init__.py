"""The operators of com.microsoft, which ONNX Runtime's optimiser, quantiser and builder write."""

DOMAIN = "com.microsoft"
