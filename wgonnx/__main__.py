"""`python -m wgonnx`."""

import sys

from wgonnx.cli import main

sys.exit(main())
