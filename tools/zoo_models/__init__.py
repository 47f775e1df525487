"""The entries of the model zoo, a module for each kind of data. `zoo.py` builds them."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or importing ONNX Runtime calls home.
