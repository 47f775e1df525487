"""`Session`: a model on a device."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

from wgonnx import stops, summary
from wgonnx.array import Array
from wgonnx.blame import Blame
from wgonnx.compiler.signature import Fixed
from wgonnx.errors import InputError, MisfitError
from wgonnx.feeds import FeedConverter
from wgonnx.gpu.device import device_for
from wgonnx.gpu.failures import is_device_failure
from wgonnx.model import Graph, Model, Source, ValueInfo, load, prune
from wgonnx.ops.own import OwnOps, as_tuple, operators_with
from wgonnx.ops.registry import Operators
from wgonnx.runtime.context import Context
from wgonnx.runtime.program import Program
from wgonnx.runtime.values import Datum, Leaf, OnDevice, unbundled
from wgonnx.tensor import dtypes
from wgonnx.tensor.sequences import leaves_of, map_leaves
from wgonnx.tuning.choices import tuned_target

if TYPE_CHECKING:
    from wgpu import GPUDevice

    from wgonnx.profiling import Profile
    from wgonnx.tuning.tuner import Tuner

CACHED_OUTPUT_SETS = 32
MAX_RECYCLED_BYTES = 8 << 20
"""A later run may reuse the buffer of a dropped Array up to this size. Larger ones are freed."""


class Session:
    """Runs one ONNX model, given as a path, as bytes or as a ModelProto.

    >>> session = Session("model.onnx")
    >>> session.run({"image": pixels})["probabilities"]

    outputs: the values that `run` returns by default; any of the graph's, intermediate ones too.
    device: a wgpu device to run on. By default, sessions share one device on the best adapter.
    tune: when a run meets new sizes, time the kernels' variants and keep the fastest on disk for
        all later sessions. A number is the budget in seconds; True allows a minute.
    precision: 'float16' halves the weights of matrix products and convolutions, and lets GPUs that
        can do so multiply in float16. Results then have about three digits.
    ops: operators of your own, for this session alone. See `wgonnx.extend`.
    fast_float64: do arithmetic on float64 in float32, which is many times faster.

    A pickle holds the whole model, external data included, and these options but for `device`:
    the session opens on the default device of the process that unpickles it.

    Threads may share a session, and take turns. Its memory is freed when it is closed or dropped.
    """

    def __init__(
        self,
        model: Source | Model,
        outputs: Sequence[str] | None = None,
        *,
        device: GPUDevice | None = None,
        tune: bool | float = False,
        precision: Literal["float32", "float16"] = "float32",
        ops: OwnOps = (),
        fast_float64: bool = False,
    ) -> None:
        if precision not in ("float32", "float16"):
            raise InputError(f"precision must be 'float32' or 'float16', not {precision!r}")
        if fast_float64 not in (True, False):
            raise InputError(f"fast_float64 must be True or False, not {fast_float64!r}")
        ops = as_tuple(ops)
        operators = operators_with(ops)
        self._model = load(model, operators.own)
        graph = self._model.graph
        self._select = lru_cache(CACHED_OUTPUT_SETS)(partial(_selection, graph, operators))
        self._outputs = tuple(info.name for info in graph.outputs)
        if outputs is not None:
            self._outputs = _names(outputs)
        self._graph = self._select(self._outputs)

        self._device = device_for(device)
        self._converter = lru_cache(CACHED_OUTPUT_SETS)(partial(FeedConverter, device=self._device))
        self._lock = stops.Turns()
        self._closed = False
        numerics: dict[str, Any] = {"precision": precision, "fast_float64": fast_float64}
        with self._device.in_use():
            target = replace(tuned_target(self._device), **numerics)
            self._program = Program(Context.open(self._device, target), operators)
        self._blame = Blame(self._model, operators)
        self._tuner = _tuner_for(self._program, tune) if tune else None
        self._options = {"outputs": self._outputs, "tune": tune, "ops": ops, **numerics}
        if tune:  # A tuner and its program hold each other, which would keep the weights.
            weakref.finalize(self, self._program.forget_plans).atexit = False

    def __getstate__(self) -> dict[str, Any]:
        self._require_open()
        return {"model": self._model, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Session.__init__(self, **state)

    def __repr__(self) -> str:
        if self._closed:
            return "<Session, closed>"
        return summary.as_line(self.inputs, self.outputs, self.adapter)

    def _repr_html_(self) -> str | None:
        return None if self._closed else summary.as_html(self._graph, self.inputs, self.adapter)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        return cls(path, **options)

    @classmethod
    def from_bytes(cls, data: bytes, **options: Any) -> Self:
        return cls(data, **options)

    @property
    def inputs(self) -> list[ValueInfo]:
        """The inputs that must be fed, each with its `name`, `dtype` and `shape`."""
        self._require_open()
        graph = self._model.graph
        return [info for info in graph.inputs if info.name not in graph.weights]

    @property
    def outputs(self) -> list[ValueInfo]:
        """What `run` returns by default, as the model declares it."""
        self._require_open()
        return list(self._graph.outputs)

    @property
    def adapter(self) -> str:
        """The adapter's name, back end and kind."""
        return self._device.description

    @property
    def device(self) -> GPUDevice:
        """The wgpu device, for other sessions, Arrays and your own shaders to share."""
        return self._device.raw

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        keep: bool | Iterable[str] = False,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Run the model on arrays, Arrays or nested lists, and return new arrays by name.

        outputs: any values of the graph. Only what they need is computed.
        keep: the outputs to leave on the GPU as `Array`s, or True for all but strings. If all
            are kept, the call does not wait for the GPU, and a fault such as an index out of
            range is raised when something that follows from them is read.
        timeout: seconds after which the run stops, with a WgonnxError that is a TimeoutError too.
        """
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        names = self._outputs if outputs is None else _names(outputs)
        keep = bool(keep) if keep is None or type(keep) is bool else _names(keep, "keep")
        with self._device.in_use(timeout), self._lock:
            self._require_open()
            try:
                return self._run(feeds, names, _positions(keep, names))
            except BaseException as error:
                self._program.context.recorder.discard()
                if is_device_failure(error):
                    self._program.forget_plans()  # Gives back whatever memory they have taken.
                raise

    def _run(
        self, feeds: Mapping[str, Any], names: tuple[str, ...], kept: tuple[int, ...]
    ) -> dict[str, Any]:
        graph, context = self._select(names), self._program.context
        state, fault_records = self._converter(graph)(feeds)
        context.pool.begin_run()
        context.faults.begin(context.recorder, fault_records)
        try:
            results = dict(zip(names, self._program.run(graph, state, kept), strict=True))
        except MisfitError as misfit:
            raise self._blame.error_for(graph, misfit) from None
        wanted = {names[n]: results[names[n]] for n in kept}
        staying = {n: x for n, x in wanted.items() if type(x) is OnDevice or _holds_numbers(x)}
        leaving = {name: x for name, x in results.items() if name not in staying}
        if leaving or not staying:
            arrays = context.transfers.download([*leaving.values()])
            results.update(zip(leaving, arrays, strict=True))
            context.faults.check(context.recorder)
        if staying:
            results.update(zip(staying, self._arrays(context, staying.values()), strict=True))
        context.pool.end_run()
        if self._tuner is not None:
            self._tuner.after_run(partial(self.run, feeds, names))
        return results

    def profile(
        self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None, *, runs: int = 3
    ) -> Profile:
        """The GPU time of each kernel, with the ONNX nodes fused into it: the median of `runs`."""
        from wgonnx.profiling import profile

        with self._device.in_use(), self._lock:
            self._require_open()
            run = partial(self.run, feeds, outputs)
            return profile(self._program, self._model.graph, run, runs)

    def close(self) -> None:
        """Free its memory now, after any run that is under way. Arrays that it made stay valid."""
        if self._device.is_inherited:  # Its memory is the parent process's.
            return
        with self._lock:
            if not self._closed:
                self._closed = True
                self._program.forget_plans()
                del self._program, self._blame, self._tuner
                del self._model, self._graph, self._select, self._converter

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("this session has been closed")

    def _arrays(self, context: Context, data: Iterable[Datum]) -> list[Any]:
        values = [
            x
            if type(x) is OnDevice and not x.lease.shared
            else map_leaves(context.transfers.resident, unbundled(x))
            for x in data
        ]
        records = context.faults.defer(context.recorder)

        def array(value: OnDevice) -> Array:
            if value.lease.ring and value.bytes > MAX_RECYCLED_BYTES:
                value.lease.detach()
            return Array._of(self._device, value, records)

        return [array(x) if type(x) is OnDevice else map_leaves(array, x) for x in values]


def _names(outputs: Iterable[str], role: str = "outputs") -> tuple[str, ...]:
    listed = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names: tuple[Any, ...] = tuple(outputs) if listed else (outputs,)
    if not all(issubclass(kind, str) for kind in set(map(type, names))):
        raise InputError(f"{role} must be a list of names, not {outputs!r}")
    return names


@lru_cache(CACHED_OUTPUT_SETS)
def _positions(keep: bool | tuple[str, ...], names: tuple[str, ...]) -> tuple[int, ...]:
    if isinstance(keep, bool):
        return tuple(range(len(names))) if keep else ()
    wanted = set(keep)
    if unknown := sorted(wanted.difference(names)):
        raise InputError(
            f"cannot keep {', '.join(map(repr, unknown))}: the outputs of this run are "
            f"{', '.join(map(repr, names))}"
        )
    return tuple(number for number, name in enumerate(names) if name in wanted)


def _holds_numbers(datum: Datum) -> bool:
    leaves: Iterable[Leaf] = leaves_of(unbundled(datum))
    return all(dtypes.is_number((x.tensor if isinstance(x, Fixed) else x).dtype) for x in leaves)


def _tuner_for(program: Program, budget: bool | float) -> Tuner:
    from wgonnx.tuning.tuner import Tuner  # Most sessions never wait for this import.

    return Tuner(program, budget)


def _selection(graph: Graph, operators: Operators, outputs: tuple[str, ...]) -> Graph:
    pruned = prune(graph, outputs)
    operators.require_supported(pruned)
    return pruned
