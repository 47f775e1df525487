"""How T5 and Qwen's models with vision tell attention where each token is."""

from __future__ import annotations

import numpy as np

from wgonnx.errors import require, require_fit
from wgonnx.model.limits import check_table
from wgonnx.ops.attention import RotaryEmbedding
from wgonnx.ops.attributes import Ints, Size
from wgonnx.ops.checks import in_range, require_floats, require_rank, require_shape
from wgonnx.ops.microsoft import DOMAIN
from wgonnx.ops.registry import op
from wgonnx.tensor import Tensor, arange, constant, coordinates, functions, where
from wgonnx.tensor.dtypes import INT32
from wgonnx.text import shape_text


@op(domain=DOMAIN)
def MRotaryEmbedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    mrope_section: Ints,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A token has a time, a row and a column. Each angle follows one of the three."""
    require(x.rank in (3, 4), f"the input must have rank 3 or 4, not shape {shape_text(x.shape)}")
    require_floats(x, cos_cache, sin_cache)
    require_rank(cos_cache, "cos_cache", 2)
    require_shape(sin_cache, "sin_cache", cos_cache.shape)
    require_shape(position_ids, "position_ids", [3, x.shape[0], x.shape[-2]])
    require(mrope_layout in (0, 1), f"mrope_layout must be 0 or 1, not {mrope_layout}")
    half = sum(mrope_section)
    is_valid = len(mrope_section) == 3 and min(mrope_section) >= 0 and half > 0
    require(is_valid, f"mrope_section must be three counts of angles, not {list(mrope_section)}")
    require_fit(half <= cos_cache.shape[1], f"the caches need {half} angles for each position")
    require(x.rank == 4 or num_heads > 0, "an input of rank 3 needs num_heads")
    turned = rotary_embedding_dim or x.shape[-1] // (num_heads if x.rank == 3 else 1)
    require_fit(turned // 2 == half, f"mrope_section has {half} angles, but needs {turned // 2}")

    angle, stream = arange(half).cast(INT32), _streams(mrope_section, in_turns=mrope_layout == 1)
    positions = in_range(position_ids, cos_cache.shape[0]).move(0, -1).take(-1, stream)
    cos, sin = (table.pick(positions, angle) * scale for table in (cos_cache, sin_cache))
    return RotaryEmbedding(
        x, cos, sin, interleaved=interleaved, num_heads=num_heads, rotary_embedding_dim=2 * half
    )


def _streams(counts: Ints, *, in_turns: bool) -> Tensor:
    """For each angle: 0 if it follows the time, 1 the row and 2 the column."""
    streams = np.repeat([0, 1, 2], counts)
    if in_turns:
        streams[:] = 0
        for stream in (1, 2):
            streams[stream : 3 * counts[stream] : 3] = stream
    return constant(streams, INT32)


@op(domain=DOMAIN)
def RelativePositionBias(
    table: Tensor,
    query_length: Size,
    key_length: Size,
    *,
    max_distance: int,
    is_bidirectional: int = 0,
) -> Tensor:
    """The table is declared as [bucket, head], but its elements lie head by head."""
    require_rank(table, "bias_table", 2)
    require_fit(query_length == key_length >= 0, "the query and the key must have one length")
    buckets, heads = table.shape
    each_way = int(buckets) // (2 if is_bidirectional else 1)
    query, key = coordinates([query_length, key_length])
    distance = functions.minimum(functions.absolute(key - query), max_distance)
    bucket = _buckets(each_way, max_distance).take(0, distance)
    bucket = where(key > query, bucket + each_way, bucket) if is_bidirectional else bucket
    return table.reshape([heads, buckets]).take(1, bucket).unsqueeze(0)


def _buckets(count: int, farthest: int) -> Tensor:
    """For each distance. Near ones have a bucket each, and the rest share ever wider ones."""
    near = count // 2
    require(0 < near < farthest, f"max_distance {farthest} does not suit {count} buckets each way")
    check_table(farthest)
    reach = np.log(np.arange(near, farthest + 1, dtype=np.float32) / near)
    far = near + (reach / np.float32(np.log(farthest / near)) * (count - near)).astype(int)
    return constant(np.concatenate([np.arange(near), np.minimum(far, count - 1)]), INT32)
