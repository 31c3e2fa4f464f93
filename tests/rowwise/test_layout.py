"""Packing, checked without the emulator by reading tiles as the kernels do."""

import random

import numpy as np
import pytest

from iron_analyze.operators.common.layout import (
    L1_VALUES,
    LANES,
    Elements,
    LongRows,
    Rows,
    widest_row,
)


def random_shape(generator, widths):
    return (*(generator.choice([1, 2, 3, 7, 40]) for _ in range(2)), generator.choice(widths))


def numbered(shape, start=1):
    return np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)


def fits(layout):
    return layout.depth * (layout.tile_size + layout.result_size) + layout.shared_size <= L1_VALUES


@pytest.mark.parametrize("seed", range(60))
def test_elements_meet_their_repeating_operand(seed):
    generator = random.Random(seed)
    shape = random_shape(generator, [1, 5, 48, 64, 1001, 5000])
    block = tuple(generator.choice([1, size]) for size in shape)
    x, w = numbered(shape), numbered(block) << 24
    layout = Elements(["full", "tiled"], [shape, block], generator.choice([4, 8]))
    tiles = layout.pack([x, w])[0].reshape(layout.tiles, -1)
    count = layout.result_size
    results = tiles[:, :count] + np.tile(tiles[:, count:], count // layout.stride)
    np.testing.assert_array_equal(layout.unpack(results.ravel()), x + w)
    assert fits(layout)


@pytest.mark.parametrize("seed", range(60))
def test_rows_meet_every_role(seed):
    generator = random.Random(seed)
    shape = random_shape(generator, [1, 5, 96, 129, 1001, 7000])
    block = (*(generator.choice([1, size]) for size in shape[:2]), shape[2])
    shapes = [(shape[2],), (*shape[:2], 1), block, shape]
    operands = [numbered(each) << shift for each, shift in zip(shapes, (3, 9, 24, 0), strict=True)]
    layout = Rows(["row", "column", "tiled", "full"], shapes, generator.choice([4, 8]))
    tiles, row = layout.pack(operands)
    rows, stride = layout.rows, layout.stride
    x, tiled, column = np.split(
        tiles.reshape(layout.tiles, -1), [rows * stride, (rows + 1) * stride], axis=1
    )
    results = x.reshape(-1, rows, stride) + tiled[:, None] + column[:, :rows, None] + row
    np.testing.assert_array_equal(layout.unpack(results.ravel()), sum(operands))
    assert fits(layout)


@pytest.mark.parametrize(("width", "held"), [(101, True), (20001, True), (40001, False)])
@pytest.mark.parametrize("rows", [1, 5, 37])
def test_long_rows_come_back_in_order(rows, width, held):
    x = numbered((rows, width))
    layout = LongRows(["full"], [x.shape], 8, [False, False])
    assert layout.held == held
    (tiles,) = layout.pack([x])
    if held:
        results = tiles.reshape(-1, layout.cores, layout.chunks, layout.result_size).swapaxes(1, 2)
    else:
        results = tiles.reshape(-1, 2, layout.chunks * layout.cores * layout.result_size)[:, 1]
    np.testing.assert_array_equal(layout.unpack(results.ravel()), x)


@pytest.mark.parametrize("roles", [["full"], ["full", "row", "row"], ["full", "column", "scalar"]])
def test_the_widest_row_is_the_last_that_fits(roles):
    def layout(width):
        shapes = {"full": (9, width), "row": (width,), "column": (9, 1), "scalar": ()}
        return Rows(roles, [shapes[role] for role in roles], 8)

    assert fits(layout(widest_row(roles)))
    with pytest.raises(ValueError, match="does not fit"):
        layout(widest_row(roles) + 1)


def test_a_single_row_takes_one_column_and_a_prompt_all():
    assert Elements(["full"], [(1, 2304)], 8).columns == 1
    prompt = Elements(["full"], [(2048, 2305)], 8)
    assert prompt.columns * prompt.cores == 32
    assert prompt.total_results < 1.01 * 2048 * 2305


@pytest.mark.parametrize(
    ("role", "shape"), [("row", (2, LANES)), ("column", (2, LANES)), ("scalar", (LANES,))]
)
def test_an_operand_larger_than_its_role_is_refused(role, shape):
    with pytest.raises(ValueError, match=f"a {role} operand cannot"):
        Rows(["full", role], [(2, LANES), shape], 8)


def test_empty_operands_are_refused():
    with pytest.raises(ValueError, match="empty"):
        Elements(["full"], [(0, LANES)], 8)
