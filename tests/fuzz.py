"""The long mode of the property tests. It prints a line for each seed, and goes on after failures.

python tests/fuzz.py graphs --minutes 60      # Random graphs
python tests/fuzz.py chains --minutes 20      # Long chains of a few kinds of step
python tests/fuzz.py mutants --minutes 10     # Node tests, self-tests and random graphs, damaged
python tests/fuzz.py graphs --seed 1234       # One case again, with its model and its traceback
"""

import argparse
import faulthandler
import itertools
import os
import sys
import time
import traceback
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from random import Random

import onnx
from google.protobuf.message import DecodeError

from fuzzing import mutations, properties
from fuzzing.graphs import random_chain, random_graph
from wgonnx.selftest.families import FAMILIES

HANG_SECONDS = 120
MAX_SEED_BYTES = 100_000
SHOWN_BYTES = 64


def _fault(check, *arguments):
    try:
        check(*arguments)
    except Exception as error:
        return error
    return None


def graphs(seed, explain, make=random_graph):
    random = Random(seed)
    b, outputs = make(random)
    target = properties.random_target(random)
    for check in [properties.check_answers] + [properties.check_prepared] * (seed % 3 == 0):
        if (fault := _fault(check, b, outputs, target)) is None:
            continue
        if explain:  # Cut the graph down to the first value that is wrong by itself.
            needed = b.needed(outputs)[1]
            alone = ([b.values[n]] for node in b.nodes for n in node.output if n in needed)
            outputs = next((one for one in alone if _fault(check, b, one, target)), outputs)
            fault = _fault(check, b, outputs, target)
            print(check.__name__, target, _text(b.model(outputs)[0]), sep="\n")
        return fault
    return None


@cache
def _node_tests():
    sys.path.append(str(Path(__file__).parents[1] / "tools"))
    from conformance import as_numpy, load_cases

    seeds = {}
    for case in load_cases():
        graph = case.model.graph
        if len(graph.node) < 10 and case.model.ByteSize() < MAX_SEED_BYTES:
            names, arrays = (info.name for info in graph.input), case.data_sets[0][0]
            feeds = dict(zip(names, map(as_numpy, arrays), strict=True))
            seeds.setdefault(graph.node[-1].op_type, []).append((case.model, feeds))
    for case in (case for family in FAMILIES.values() for case in family()):
        if case.model.ByteSize() + sum(x.nbytes for x in case.feeds.values()) < MAX_SEED_BYTES:
            seeds.setdefault(case.op, []).append((case.model, case.feeds))
    return list(seeds.values())


def mutants(seed, explain):
    random = Random(seed)
    if seed % 10:
        model, feeds = random.choice(random.choice(_node_tests()))
    else:
        b, outputs = random_graph(random)
        model, (feeds, *_) = b.model(outputs)
    data, feeds = mutations.mutated(random, model, feeds)
    if explain:
        with suppress(DecodeError, ValueError, onnx.shape_inference.InferenceError):
            print(_text(onnx.load_from_string(data)))
        print({name: x for name, x in feeds.items() if getattr(x, "nbytes", 1e9) <= SHOWN_BYTES})
    return _fault(mutations.check_survives, data, feeds, random.choice(["gpu", "cpu"]))


def _text(model):
    """The graph, with large weights shown as inputs."""
    graph = model.graph
    for x in [x for x in graph.initializer if x.ByteSize() > 2 * SHOWN_BYTES]:
        graph.input.append(onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims))
        graph.input[-1].name += "_weight"
        graph.initializer.remove(x)
    return onnx.printer.to_text(graph)


KINDS = {"graphs": graphs, "chains": partial(graphs, make=random_chain), "mutants": mutants}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--first", type=int, default=0, help="the seed to count from")
    parser.add_argument("--seed", type=int, nargs="+", help="explain these cases")
    options = parser.parse_args()
    os.environ.setdefault("WGONNX_POISON", "1")
    warnings.simplefilter("ignore")
    attempt = KINDS[options.kind]
    end, count, failed = time.monotonic() + 60 * options.minutes, 0, 0
    for seed in options.seed or itertools.count(options.first):
        print(f"seed {seed}", end=" ", flush=True)  # First, in case the process dies.
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        fault = attempt(seed, explain=bool(options.seed))
        print("ok" if fault is None else f"FAILED {fault!r:.300}", flush=True)
        if fault is not None and options.seed:
            traceback.print_exception(fault, limit=-8, file=sys.stdout)
        count, failed = count + 1, failed + (fault is not None)
        if not options.seed and time.monotonic() > end:
            break
    print(f"{failed} of {count} failed")
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
