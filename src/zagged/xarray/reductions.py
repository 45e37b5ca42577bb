"""One value for each row of a contiguous ragged array."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from zagged.support.ranges import boundaries


def reduce_joined(how: str, values: Any, sizes: np.ndarray) -> Any:
    ends = boundaries(sizes)
    if isinstance(values, np.ndarray) or not len(values):
        return _reduce_block(np.asarray(values), how, sizes)
    import dask.array

    # Each block ends where a row does.
    rows = np.unique([0, *ends.searchsorted(np.cumsum(values.chunks[0])[:-1]), len(sizes)])
    blocks = values.rechunk({0: tuple(np.diff(ends[rows]).tolist())})
    lengths = dask.array.from_array(sizes, chunks=(tuple(np.diff(rows).tolist()),))
    axes = tuple(range(values.ndim))
    dtype = _reduce_block(np.zeros(1, values.dtype), how, np.ones(1, int)).dtype
    return dask.array.blockwise(
        _reduce_block,
        axes,
        *(blocks, axes, how, None, lengths, (0,)),
        align_arrays=False,
        adjust_chunks={0: lengths.chunks[0]},
        meta=np.empty((0,) * values.ndim, dtype),
    )


def _reduce_block(values: np.ndarray, how: str, sizes: np.ndarray) -> np.ndarray:
    shape = (len(sizes), *values.shape[1:])
    table = values.reshape(len(values), int(np.prod(shape[1:])))
    if how == "count":
        table = ~pd.isna(table.astype(object) if table.dtype.kind == "T" else table)
        return np.diff(
            np.insert(table.cumsum(axis=0), 0, 0, axis=0)[boundaries(sizes)], axis=0
        ).reshape(shape)
    table = table.astype(np.float64) if table.dtype.kind in "biuf" else table
    owners = pd.Categorical.from_codes(np.repeat(np.arange(len(sizes)), sizes), range(len(sizes)))
    groups = pd.DataFrame(table).groupby(owners, observed=False)
    result = groups.std(ddof=0) if how == "std" else getattr(groups, how)()
    return result.to_numpy(table.dtype).reshape(shape)
