import itertools
import math

import numpy as np
import pytest

from zagged.compute.rechunk_plan import Grid, blocks_over, plan


def planned(shape, old, new, max_mem, **options):
    return plan(shape, 4, Grid.plain(old), Grid.plain(new), int(max_mem), **options)


def chunks_decoded(shape, stage):
    """Counted block by block."""
    per_axis = [
        sum(-(-min(start + step, n) // side) - start // side for start in range(0, n, step))
        for n, step, side in zip(shape, stage.block, stage.source.chunks, strict=True)
    ]
    return math.prod(per_axis)


def test_an_array_that_fits_takes_one_pass_that_reads_each_chunk_once():
    (stage,) = planned((30, 360, 720), (1, 45, 90), (30, 10, 10), 512e6).stages
    assert chunks_decoded((30, 360, 720), stage) == 30 * 8 * 8


@pytest.mark.parametrize("steps", [1_000, 30_000, 1_000_000])
def test_the_work_of_turning_slices_into_series_grows_with_the_data(steps):
    shape = (steps, 721, 1440)
    found = planned(shape, (1, 721, 1440), (steps, 2, 2), 256e6)
    work = sum(
        chunks_decoded(shape, stage) * math.prod(stage.source.chunks) for stage in found.stages
    )
    assert len(found.stages) > 1
    assert work < 6 * math.prod(shape)


def test_every_plan_fits_and_its_stages_join_up():
    random = np.random.default_rng(0)
    for _ in range(25):
        shape = tuple(random.integers(1, 3000, random.integers(1, 4)).tolist())
        old, new = (
            tuple(np.ceil(np.power(shape, random.random(len(shape)) * 0.6)).astype(int).tolist())
            for _ in range(2)
        )
        found = planned(shape, old, new, 64e6)
        assert found.memory <= 64e6
        assert (found.stages[0].source.chunks, found.stages[-1].target.chunks) == (old, new)
        assert all(a.target == b.source for a, b in itertools.pairwise(found.stages))
        for stage in found.stages:
            assert not np.remainder(stage.block, stage.target.stored).any()
            cells = chunks_decoded(shape, stage) * math.prod(stage.source.chunks)
            assert stage.reads == pytest.approx(cells / math.prod(shape))


def test_too_little_memory_is_refused_with_an_amount_that_is_enough():
    with pytest.raises(ValueError, match=r"max_mem is 1.0 MB.* takes ([\d.]+) MB") as caught:
        planned((100, 1000, 1000), (1, 1000, 1000), (100, 100, 100), 1e6)
    needed = float(str(caught.value).split("takes ")[1].split()[0]) * 1e6 + 1e5
    assert planned((100, 1000, 1000), (1, 1000, 1000), (100, 100, 100), needed).memory <= needed


def test_only_blocks_over_stored_chunks_are_visited():
    keys = np.array([[0, 0], [3, 1], [3, 2], [9, 0]])  # the last lies outside the array
    cells = np.zeros((20, 19), bool)
    for i, j in keys:
        cells[4 * i : 4 * i + 4, 7 * j : 7 * j + 7] = True
    expected = [
        [i, j]
        for i in range(0, 20, 3)
        for j in range(0, 19, 5)
        if cells[i : i + 3, j : j + 5].any()
    ]
    assert blocks_over(keys, (4, 7), (3, 5), (20, 19)).tolist() == expected
