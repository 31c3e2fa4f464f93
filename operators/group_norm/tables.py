"""Writes, for each piece, which groups and channels it holds, in the structs of kernel.cc."""

import numpy as np
from ml_dtypes import bfloat16

from iron_analyze.operators.common.host import Array
from iron_analyze.operators.common.plan import CORES_PER_COLUMN
from iron_analyze.operators.group_norm.tiling import GROUP_ENTRY, HEADING, STRIP, STRIP_ENTRY, Plan


def tables(plan: Plan, weight: Array, bias: Array) -> Array:
    """In the order of the plan's streams."""
    blocks, places = np.concatenate([_pieces(plan, *share) for share in plan.shares()], axis=1)
    starts = blocks * plan.block + places * plan.stride
    owned = np.where(places == plan.steps * plan.team - 1, plan.piece, plan.stride)
    total, (most_groups, most_channels) = plan.groups * plan.group_size, plan.entries
    words = np.zeros((len(starts), plan.table_size), np.uint16)
    heading = words[:, :HEADING].view(np.uint32)

    index, lengths = _runs(starts, np.minimum(starts + owned, total), plan.group_size, most_groups)
    numbers = np.dstack([lengths, 1 / np.maximum(lengths, 1)]).astype(np.float32).view(np.uint16)
    groups = np.dstack([index % plan.together, lengths, numbers]).reshape(len(starts), -1)
    heading[:, 0] = np.count_nonzero(lengths, axis=1)
    words[:, HEADING : HEADING + groups.shape[1]] = groups

    ends = np.minimum(starts + plan.piece, total)
    index, lengths = _runs(starts, ends, plan.channel_size, most_channels)
    is_strip = np.arange(0, lengths.max(), STRIP) < lengths[..., None]
    piece, run, strip = np.nonzero(is_strip)
    channel = index[piece, run]
    entry = (
        (lengths.cumsum(1) - lengths)[piece, run] + strip * STRIP,
        channel * plan.channel_size // plan.group_size % plan.together,
        *(each.view(np.uint16)[channel % each.size] for each in (weight, bias)),
    )
    heading[:, 1] = np.count_nonzero(is_strip, axis=(1, 2))
    earlier = np.arange(piece.size) - np.searchsorted(piece, piece)
    at = HEADING + heading[piece, 0] * GROUP_ENTRY + earlier * STRIP_ENTRY
    words[piece[:, None], at[:, None] + np.arange(STRIP_ENTRY)] = np.stack(entry, -1)
    return np.asarray(words.view(bfloat16))


def _pieces(plan: Plan, blocks: range, member: int) -> Array:
    """The block of each of a column's pieces, and the piece's place in it."""
    members = member + np.arange(min(plan.team, CORES_PER_COLUMN))
    places = (np.arange(plan.steps)[:, None] * plan.team + members).ravel()
    return np.stack([np.repeat(blocks, places.size), np.tile(places, len(blocks))])


def _runs(starts: Array, ends: Array, size: int, most: int) -> tuple[Array, Array]:
    """Which runs of `size` each span touches, and how much of each it holds."""
    index = starts[:, None] // size + np.arange(most)
    held = np.minimum((index + 1) * size, ends[:, None]) - np.maximum(index * size, starts[:, None])
    return index, np.maximum(held, 0)
