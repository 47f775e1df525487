"""Python runs this as a worker process starts, since `install` put its folder on PYTHONPATH.

The worker may get its sys.path only later, or be another Python altogether. So wgonnx is not looked
for until onnxruntime is wanted.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys


class Trigger:
    has_fired = False

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "onnxruntime" or self.has_fired:
            return None
        self.has_fired = True
        if "WGONNX_ACCEL" not in os.environ:
            return None
        if importlib.util.find_spec("wgonnx") is None:
            fault = f"{sys.executable} has no wgonnx, so it cannot run onnxruntime's models on it"
            if os.environ["WGONNX_ACCEL"] == "strict":
                self.has_fired = False
                raise ImportError(fault)
            print(f"wgonnx.accel: {fault}", file=sys.stderr)
            return None
        from wgonnx.accel import finder

        if finder.is_attached():  # The program has called `install` itself.
            return None
        finder.attach()
        return finder.FINDER.find_spec(name)


def give_way() -> None:
    """Run the sitecustomize that this one hides, if there is one."""
    here = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        if spec.loader:
            spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Trigger())
    give_way()
