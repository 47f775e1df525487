"""Cuts large tensor payloads out of a serialised model, so that protobuf never copies them.

A message is a list of fields, and each field says how long it is. That is enough to step down to
the tensors and over their data. A payload is replaced by a short random ticket in `raw_data`,
which a file cannot forge, and everything else passes through unchanged.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from wgonnx.model.limits import check_graph_depth
from wgonnx.model.storage import Span, Store, stream

MIN_PAYLOAD = 4096
"""Bytes below which protobuf copies a message faster than Python can look inside it."""

TICKET_BYTES = 16

_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_VARINT_BITS = 70

_WAYS_TO_TENSORS: dict[type, dict[int, type]] = {
    ModelProto: {
        ModelProto.GRAPH_FIELD_NUMBER: GraphProto,
        ModelProto.FUNCTIONS_FIELD_NUMBER: FunctionProto,
    },
    FunctionProto: {FunctionProto.NODE_FIELD_NUMBER: NodeProto},
    GraphProto: {
        GraphProto.NODE_FIELD_NUMBER: NodeProto,
        GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto,
    },
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {
        AttributeProto.T_FIELD_NUMBER: TensorProto,
        AttributeProto.G_FIELD_NUMBER: GraphProto,
    },
}


class _Field(NamedTuple):
    number: int
    start: int
    """Where its tag begins."""
    body: int
    """Where the content of a sized field begins; the same as `end` for other fields."""
    end: int

    @property
    def is_large(self) -> bool:
        return self.end - self.body >= MIN_PAYLOAD


def cut_payloads(store: Store) -> tuple[bytes, dict[bytes, Span]]:
    """Return the model without its large payloads, and the payload that each ticket stands for."""
    with stream(store) as source:
        cutter = _Cutter(store, source)
        return cutter.message(ModelProto, 0, len(store), depth=0), cutter.payloads


def restore_payloads(light: bytes, tickets: Mapping[bytes, Span]) -> list[bytes | Span]:
    """Undo `cut_payloads`: the pieces of the whole file, of which the large ones are not read."""
    return _Cutter(light, io.BytesIO(light)).restored(ModelProto, 0, len(light), tickets)


def total_length(pieces: Iterable[bytes | Span]) -> int:
    return sum(piece.length if isinstance(piece, Span) else len(piece) for piece in pieces)


class _Cutter:
    def __init__(self, store: Store, source: io.BufferedIOBase) -> None:
        self._store = store
        self._source = source
        self.payloads: dict[bytes, Span] = {}

    def message(self, kind: type, start: int, end: int, depth: int) -> bytes:
        """Copy a message that lies inside `depth` graphs."""
        if kind is TensorProto:
            return self._tensor(start, end)
        if kind is GraphProto:
            check_graph_depth(depth)
            depth += 1
        pieces = []
        copied = start
        for field in self._fields(start, end):
            if field.is_large and (inner := _WAYS_TO_TENSORS[kind].get(field.number)):
                pieces.append(self._read(copied, field.start))
                body = self.message(inner, field.body, field.end, depth)
                pieces.append(_sized_field(field.number, body))
                copied = field.end
        return b"".join([*pieces, self._read(copied, end)])

    def restored(
        self, kind: type, start: int, end: int, tickets: Mapping[bytes, Span]
    ) -> list[bytes | Span]:
        pieces: list[bytes | Span] = []
        for field in self._fields(start, end):
            body: list[bytes | Span] = []
            if kind is TensorProto:
                if field.number == TensorProto.RAW_DATA_FIELD_NUMBER:
                    payload = tickets.get(self._read(field.body, field.end))
                    body = [] if payload is None else [payload]
            elif inner := _WAYS_TO_TENSORS[kind].get(field.number):
                body = self.restored(inner, field.body, field.end, tickets)
            if any(isinstance(piece, Span) for piece in body):
                head = _sized_head(field.number, total_length(body))
                pieces += [self._read(start, field.start) + head, *body]
                start = field.end
        return [*pieces, self._read(start, end)]

    def _tensor(self, start: int, end: int) -> bytes:
        raw, floats = TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER
        fields = (field for field in self._fields(start, end) if field.number in (raw, floats))
        data, another = next(fields, None), next(fields, None)
        if data is None or another is not None or not data.is_large:
            return self._read(start, end)
        rest = self._read(start, data.start) + self._read(data.end, end)
        # Older exporters fill float_data, which has the very layout of raw float32 data.
        if data.number == floats and TensorProto.FromString(rest).data_type != TensorProto.FLOAT:
            return self._read(start, end)
        ticket = os.urandom(TICKET_BYTES)
        self.payloads[ticket] = Span(self._store, data.body, data.end - data.body)
        return rest + _sized_field(raw, ticket)

    def _fields(self, start: int, end: int) -> Iterator[_Field]:
        while start < end:
            self._source.seek(start)
            number, wire_type = divmod(self._varint(), 8)
            length = 0
            if number == 0 or wire_type not in (_VARINT, _SIZED, *_FIXED_WIDTHS):
                raise DecodeError(f"byte {start:,} does not begin a protobuf field")
            if wire_type == _SIZED:
                length = self._varint()
            elif wire_type == _VARINT:
                self._varint()
            body = self._source.tell() + _FIXED_WIDTHS.get(wire_type, 0)
            if body + length > end:
                raise DecodeError(f"it is cut short at byte {end:,} of {body + length:,} or more")
            yield _Field(number, start, body, body + length)
            start = body + length

    def _varint(self) -> int:
        value = 0
        for shift in range(0, _MAX_VARINT_BITS, 7):
            byte = self._source.read(1)
            if not byte:
                raise DecodeError("it is cut short in the middle of a number")
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise DecodeError(f"the number before byte {self._source.tell():,} never ends")

    def _read(self, start: int, end: int) -> bytes:
        self._source.seek(start)
        return self._source.read(end - start)


def _sized_field(number: int, body: bytes) -> bytes:
    return _sized_head(number, len(body)) + body


def _sized_head(number: int, length: int) -> bytes:
    return _encode_varint(number * 8 + _SIZED) + _encode_varint(length)


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
