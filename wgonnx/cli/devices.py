"""`wgonnx devices`: the adapters of this computer, and which of them wgonnx takes."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from wgonnx.cli.output import print_facts, print_json, print_table
from wgonnx.gpu import adapters
from wgonnx.gpu.device import BASELINE_LIMITS, OPTIONAL_FEATURES


def run(args: Namespace) -> int:
    found = adapters.list_adapters()
    chosen = adapters.choose_adapter(found)
    report = [_described(adapter, adapter is chosen) for adapter in found]
    if args.json:
        print_json({"adapters": report})
        return 0
    for entry in report:
        useful = [name for name in OPTIONAL_FEATURES if name in entry["features"]]
        print_facts(
            {
                "Adapter": entry["name"],
                "Chosen": "yes" if entry["chosen"] else "no",
                "Driver": entry["driver"],
                "Features": ", ".join(useful) or "none that wgonnx uses",
            }
        )
        limits = [
            (name, f"{entry['limits'][name]:,}", f"{default:,}")
            for name, default in BASELINE_LIMITS.items()
        ]
        print_table(("Limit", "Here", "WebGPU's default"), limits, right="Here,WebGPU's default")
    if len(report) > 1:
        print("To choose another, set WGPU_ADAPTER_NAME to a part of its name, or WGPU_BACKEND.")
        print("WGONNX_ADAPTER_INDEX=1 takes the second of those that they allow, and so on.")
    return 0


def _described(adapter: Any, chosen: bool) -> dict[str, Any]:
    return {
        "name": adapters.describe(adapter.info),
        "chosen": chosen,
        "backend": adapter.info["backend_type"],
        "software": adapters.is_software(adapter.info),
        "driver": adapter.info["description"],
        "features": sorted(adapter.features),
        "limits": dict(adapter.limits),
    }
