"""Cells of text as values. A cell that is no such value becomes null, for the caller to report."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

ISO = "ISO8601"
_TIMES = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S")
_SPELLINGS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)


def numbers(cells: pa.Array, dtype: np.dtype, decimal: str) -> pa.Array:
    mark, type = re.escape(decimal), pa.from_numpy_dtype(dtype)
    if dtype.kind in "iu":
        cells = _only(cells, rf"-?\d{{1,30}}({mark}0*)?")
        try:
            return cells.cast(type)
        except pa.ArrowInvalid:  # 12.0, or a number out of range
            wholes = [cell and int(cell.partition(decimal)[0]) for cell in cells.to_pylist()]
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            return pa.array(
                [n if n is not None and low <= n <= high else None for n in wholes], type
            )
    cells = _only(cells, rf"(?i:-?((\d+{mark}?\d*|{mark}\d+)(e[-+]?\d+)?|inf|infinity|nan))")
    values = pc.replace_substring(cells, decimal, ".").cast(pa.float64()).cast(type, safe=False)
    infinite = pc.is_inf(values.cast(pa.float64()))
    if not pc.any(infinite).as_py():
        return values
    return pc.if_else(pc.and_(infinite, pc.match_substring_regex(cells, r"\d")), None, values)


def booleans(cells: pa.Array) -> pa.Array:
    return _only(cells, "(?i:true|false|0|1)").cast(pa.bool_())


def times(cells: pa.Array, formats: Sequence[str], unit: str) -> pa.Array:
    """By the first format that fits. Those that have a zone become UTC."""
    coded = pc.dictionary_encode(cells)
    texts = coded.dictionary
    found = np.full(len(texts), "NaT", f"M8[{unit}]")
    for format in formats:
        for pattern in [format] if format == ISO else [format + time for time in _TIMES]:
            rest = np.flatnonzero(np.isnat(found))
            if not len(rest) or (pattern != format and re.search("%[HI]", format)):
                break
            tried = _only(texts.take(rest), r"\d{4}-\d\d-\d\d.*" if format == ISO else r".*\d.*")
            parsed = pd.to_datetime(tried.to_pylist(), format=pattern, errors="coerce", utc=True)
            exact = parsed.tz_localize(None).to_numpy()
            values = exact.astype(found.dtype)
            found[rest] = np.where(values.astype(exact.dtype) == exact, values, found[rest])
    return pa.array(found, from_pandas=True).take(coded.indices)


def spellings_of(value: str) -> list[str]:
    """The usual formats that the date at the start of `value` could be in."""
    date = re.split(r"[ T,]+\d\d?:", value)[0]
    return [format for format in _SPELLINGS if parsed(date, format)]


def parsed(value: str, format: str) -> datetime | None:
    try:
        return datetime.strptime(value, format)
    except (ValueError, re.error):
        return None


def _only(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(cells, f"^({pattern})$"), cells, None)
