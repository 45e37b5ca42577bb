"""NumPy's ufuncs and broadcasting over rows of differing shapes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zagged.engine.casting import CELLS
from zagged.engine.samples import Samples
from zagged.support.text import counted


def apply_ufunc(
    samples: Samples, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    """`samples` is one of the inputs, or the output."""
    inputs = [x[:] if None in getattr(x, "shape", ()) else x for x in inputs]  # a ragged tensor
    if isinstance(options.get("where"), Samples):
        options["where"] = options["where"].stack()
    by_cell = method == "__call__" and not ufunc.signature and ufunc.nout == 1
    out = options.get("out", (None,))[0]
    if not by_cell or not isinstance(out, Samples | None):
        if "out" in options:
            options["out"] = tuple(_stacked(x) for x in options["out"])
        return getattr(ufunc, method)(*map(_stacked, inputs), **options)
    options.pop("out", None)
    if out is not None and out._to_array is not np.asarray:
        raise TypeError("texts, JSON values and bytes cannot be changed in place; assign new ones")
    operands = inputs if out is None else [*inputs, out]
    if not samples._nested and all(_lines_up(samples, x) for x in operands):
        flats = [x._raveled() if isinstance(x, Samples) else x for x in inputs]
        result = ufunc(*flats, out=None if out is None else out._raveled(), **options)
        if out is not None:
            return out
        return Samples(result, samples._extents, samples._present, template=samples._template)
    if _stacks(samples) and all(x is samples or type(x) is np.ndarray for x in operands):
        stack = samples.stack()
        result = ufunc(*map(_stacked, inputs), out=None if out is None else stack, **options)
        if result.ndim > stack.ndim or len(result) != len(stack):
            return result
        return Samples._stacked(result) if out is None else out
    return _by_row(samples, ufunc, inputs, out, options)


def per_row(value: Any, count: int, rank: int) -> Sequence[Any]:
    """An operand for each of `count` samples of this rank, as NumPy would broadcast it."""
    if isinstance(value, list | tuple):
        if _depth(value) <= rank and _is_array(value):
            return [value] * count
        while len(value) == 1 and _depth(value) > rank + 1 and isinstance(value[0], list | tuple):
            value = value[0]
    elif not isinstance(value, Samples):
        if np.ndim(value) <= rank:
            return [value] * count
        value = trimmed(np.asanyarray(value), rank + 1)
    if len(value) not in (1, count):
        raise ValueError(
            f"{counted(len(value), 'value')} cannot be spread over {counted(count, 'row')}"
        )
    return list(value) * (1 if len(value) == count else count)


def trimmed(array: np.ndarray, rank: int) -> np.ndarray:
    """Without the leading axes of length 1 beyond `rank`, which NumPy's assignment ignores."""
    while array.ndim > rank and array.shape[0] == 1:
        array = array[0, ...]
    return array


def _by_row(
    samples: Samples, ufunc: np.ufunc, inputs: Sequence[Any], out: Samples | None, options: Any
) -> Samples:
    columns = [per_row(x, len(samples), samples._rank) for x in inputs]
    if out is not None and len(out) != len(samples):
        raise ValueError(f"{counted(len(samples), 'result')} cannot go into {len(out):,} rows")
    results = []
    targets = itertools.repeat(None) if out is None else out
    for i, (target, *row) in enumerate(zip(targets, *columns, strict=False)):
        absent = any(x is None for x in row)
        if absent and target is not None:
            raise ValueError(f"sample {i} cannot be combined in place with an absent one")
        into = {} if target is None else {"out": (target,)}
        try:
            results.append(None if absent else ufunc(*row, **into, **options))
        except ValueError as error:
            raise ValueError(f"sample {i}: {error}") from None
    return Samples._of(results, samples.dtype, samples._extents.shape[1]) if out is None else out


def _stacked(value: Any) -> Any:
    return value.stack() if isinstance(value, Samples) else value


def _stacks(samples: Samples) -> bool:
    low, high = samples._bounds()
    return samples._present is None and not samples._nested and low == high


def _lines_up(samples: Samples, other: Any) -> bool:
    if not isinstance(other, Samples):
        return not isinstance(other, list | tuple) and np.ndim(other) == 0
    return other is samples or (
        not other._nested
        and np.array_equal(other._extents, samples._extents)
        and np.array_equal(other.present, samples.present)
    )


def _depth(value: Any) -> int:
    """The rank that a list shows along its first items. It reads no lazy array."""
    depth = 0
    while isinstance(value, list | tuple) and depth <= 64:
        depth, value = depth + 1, value[0] if value else 0
    return depth + len(getattr(value, "shape", ()))


def _is_array(value: Sequence[Any]) -> bool:
    """Whether a list is one array, and not samples that are ragged, absent or files."""
    try:
        array = np.asarray(value)
    except ValueError:
        return False
    return array.dtype != object or all(isinstance(item, CELLS) for item in array.flat)
