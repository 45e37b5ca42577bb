"""Turning users' values into arrays of a stored dtype, with no silent change."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from zagged.errors import LinkError
from zagged.format.schema import dtype_name, parse_dtype


class LossyCastError(ValueError, OverflowError):
    """A value would wrap, truncate or overflow."""


def as_array(value: Any) -> np.ndarray:
    """A value as an array of numbers, times or strings. A masked array stays masked."""
    if isinstance(value, np.ma.MaskedArray):
        return value
    if isinstance(value, str):
        return np.array(value, np.dtypes.StringDType())
    array = np.asarray(value)
    if array.dtype.kind in "US" and isinstance(value, list | tuple):
        array = np.array(value, object)  # NumPy would turn numbers among strings into strings
    if array.dtype != object:
        return array
    items = array.ravel().tolist()
    if all(isinstance(item, str) for item in items):
        return array.astype(np.dtypes.StringDType())
    if all(isinstance(item, int) for item in items) and max(map(abs, items)) >> 64:
        raise LossyCastError(f"{max(items, key=abs)} does not fit in 64 bits")
    plain = np.array([_plain(item) for item in items])
    if plain.dtype.kind in "OU" or plain.ndim != 1 or not _alike(items, plain.dtype):
        kinds = ", ".join(sorted({type(item).__name__ for item in items}))
        raise TypeError(f"a sample holds numbers, times or strings of one kind, not {kinds}")
    return plain.reshape(array.shape)


def common_dtype(dtypes: list[np.dtype]) -> np.dtype:
    """The dtype of a tensor whose first samples have these."""
    distinct = {parse_dtype(dtype_name(dtype)) for dtype in set(dtypes)}
    families = {"n" if dtype.kind in "biufc" else dtype.kind for dtype in distinct}
    if len(families) > 1:
        raise TypeError(f"the first samples mix {', '.join(sorted(map(str, distinct)))}")
    return np.result_type(*distinct)


def cast(value: Any, dtype: np.dtype, fill: Any = None) -> np.ndarray:
    """A C-contiguous array of `dtype`, which may share memory with `value`.

    Masked cells become `fill`, or else NaN, NaT or the empty string.
    """
    array = as_array(value)
    if isinstance(array, np.ma.MaskedArray):
        return _filled(array, dtype, fill)
    if array.dtype == dtype or not array.size:
        return np.asarray(array, dtype, order="C") if array.size else np.empty(array.shape, dtype)
    source, target = array.dtype.kind, dtype.kind
    if source in "UT" and target == "M":
        array, source = array.astype(str).astype("M8"), "M"
    if source in "biufc" and target in "biufc":
        result, exact = _cast_number(array, dtype)
    elif source in "UT" and target == "T":
        return array.astype(dtype, order="C")
    elif source in "SUT" and target == "S":
        wide = array if source == "S" else np.strings.encode(array.astype(str), "ascii")
        result = wide.astype(dtype, order="C")
        exact = result == wide
    elif source == target and target in "mM":
        result = array.astype(dtype, order="C")
        exact = (result.astype(array.dtype) == array) | np.isnat(array)
    else:
        raise TypeError(f"values of dtype {array.dtype} cannot be stored as {dtype}")
    if not np.all(exact):
        changed = array[~np.asarray(exact)][0]
        raise LossyCastError(f"the value {changed} does not fit in {dtype}; convert it first")
    return result


def missing_value(dtype: np.dtype, fill: Any = None) -> Any:
    """What stands for no value in this dtype; None if nothing does."""
    if fill is not None:
        return fill
    return {"f": np.nan, "c": np.nan, "m": "NaT", "M": "NaT", "T": "", "S": b""}.get(dtype.kind)


def holding(fill: Any, dtype: np.dtype) -> np.ndarray:
    """A value to pad with, in `dtype` or, if that cannot hold it, in a wider one."""
    if dtype.kind in "mM" and isinstance(fill, str):
        return np.array(fill, dtype)
    try:
        return cast(fill, dtype)
    except LossyCastError:
        return np.array(fill, np.result_type(dtype, np.min_scalar_type(fill), fill))


def labelled(error: Exception, label: str) -> Exception:
    """An error of the same kind, whose message begins with what it is about."""
    kinds = (LinkError, LossyCastError, FileNotFoundError, OSError, IndexError, TypeError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), ValueError)
    return kind(f"{label}: {error}")


def _plain(item: Any) -> Any:
    if hasattr(item, "to_numpy"):  # pandas' Timestamp and Timedelta, which have nanoseconds
        return item.to_numpy()
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date):
        return np.datetime64(item)
    return np.timedelta64(item) if isinstance(item, datetime.timedelta) else item


def _alike(items: list[Any], dtype: np.dtype) -> bool:
    return dtype.kind != "S" or all(isinstance(item, bytes) for item in items)


def _filled(array: np.ma.MaskedArray, dtype: np.dtype, fill: Any) -> np.ndarray:
    hidden = np.ma.getmaskarray(array)
    if not hidden.any():
        return cast(np.asarray(array.data), dtype)
    fill = missing_value(dtype, fill)
    if fill is None:
        raise ValueError(f"masked cells of dtype {dtype} need a tensor with a fill_value")
    result = np.full(array.shape, np.array(fill, dtype))
    result[~hidden] = cast(np.asarray(array.data)[~hidden], dtype)
    return result


def _cast_number(array: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, Any]:
    exact: Any = True
    if array.dtype.kind == "c" and dtype.kind != "c":
        array, exact = array.real, array.imag == 0
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if array.dtype.kind in "fc" and dtype.kind in "fc":
            if dtype.itemsize <= array.dtype.itemsize and np.isinf(result).any():
                exact = exact & (np.isinf(result) == np.isinf(array))
            return result, exact
        if array.dtype.kind == "b" or (dtype.kind in "iu" and np.can_cast(array.dtype, dtype)):
            return result, exact
        back = result.real.astype(array.dtype)
        exact = exact & (back == array) & ((result.real < 0) == (array < 0))
        # A float just past the integers' range saturates on some processors, and so comes back.
        floats, whole = (array, dtype) if array.dtype.kind == "f" else (result.real, array.dtype)
        if floats.dtype.kind == "f" and whole.kind in "iu":
            exact = exact & (floats.astype(np.float64) < float(np.iinfo(whole).max + 1))
    return result, exact
