"""A batch of samples of differing shapes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from zagged.engine.casting import holding, missing_value
from zagged.engine.regions import parts_of, result_rank
from zagged.support.ranges import boundaries, gather
from zagged.support.text import counted


class Samples(NDArrayOperatorsMixin, Sequence[Any]):  # type: ignore[misc]
    """A sequence of samples, each an array (or a text, a JSON value, a sequence) or None.

    Arithmetic works cell by cell, and broadcasts as if the samples were stacked.
    """

    def __init__(
        self,
        content: np.ndarray | list[Any],
        extents: np.ndarray,
        present: np.ndarray | None = None,
        *,
        dtype: Any = None,
        template: tuple[int, ...] | None = None,
        to_array: Callable[[Any], np.ndarray] = np.asarray,
    ) -> None:
        """`content` has the samples that are present, as a list or raveled and joined, and
        `extents` their shapes. `template` is the shape to assume when there are none."""
        self._content = content
        self._extents = extents
        self._present = None if present is None or present.all() else present
        self._template = template or (0,) * extents.shape[1]
        self._to_array = to_array
        self.dtype = content.dtype if isinstance(content, np.ndarray) else np.dtype(dtype)

    @classmethod
    def from_flat(cls, flat: np.ndarray, lengths: Any) -> Samples:
        """Cut an array along its first axis into samples of these lengths."""
        flat, lengths = np.asarray(flat), np.asarray(lengths, np.int64)
        if lengths.min(initial=0) < 0 or lengths.sum() != len(flat):
            raise ValueError(
                f"lengths that add up to {lengths.sum()} do not cut {len(flat)} values"
            )
        extents = np.empty((len(lengths), flat.ndim), np.int64)
        extents[:, 0], extents[:, 1:] = lengths, flat.shape[1:]
        return cls(flat.reshape(-1), extents, template=(0, *flat.shape[1:]))

    @classmethod
    def _of(cls, values: Sequence[Any], dtype: Any = None, rank: int = 0) -> Samples:
        """From a list of arrays, sequences and None."""
        found = [v if isinstance(v, Samples) else np.asarray(v) for v in values if v is not None]
        shapes = [(len(v),) if isinstance(v, Samples) else v.shape for v in found]
        extents = np.array(shapes, np.int64).reshape(len(found), len(shapes[0]) if found else rank)
        present = np.array([value is not None for value in values], bool)
        return cls(found, extents, present, dtype=found[0].dtype if found else dtype)

    @classmethod
    def _joined(cls, parts: Sequence[Samples]) -> Samples:
        if len(parts) == 1:
            return parts[0]
        content: Any = [part._content for part in parts]
        if all(isinstance(part, np.ndarray) for part in content):
            content = np.concatenate(content)
        else:
            content = [value for part in parts for value in part._values()]
        extents = np.concatenate([part._extents for part in parts])
        return parts[0]._like(content, extents, np.concatenate([part.present for part in parts]))

    def __len__(self) -> int:
        return len(self._extents if self._present is None else self._present)

    def __iter__(self) -> Iterator[Any]:
        values = self._values()
        if self._present is None:
            return values
        return (next(values) if there else None for there in self._present.tolist())

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            picked = self[key[0]]
            if isinstance(key[0], int | np.integer):
                return picked if picked is None or len(key) == 1 else picked[key[1:]]
            return picked._each(key[1:])
        if isinstance(key, int | np.integer):
            return self._one(range(len(self))[key])
        rows = np.arange(*key.indices(len(self))) if isinstance(key, slice) else None
        rows = np.arange(len(self))[parts_of(key)[0]] if rows is None else rows
        present = self.present[rows]
        at = rows if self._present is None else self._places[rows[present]]
        if isinstance(self._content, list):
            return self._like([self._content[i] for i in at.tolist()], self._extents[at], present)
        content = gather(self._content, self._ends[at], self._ends[at + 1] - self._ends[at])
        return self._like(content, self._extents[at], present)

    def __bool__(self) -> bool:
        raise ValueError("the truth value of Samples is ambiguous; use len(), or flat().all()")

    def __repr__(self) -> str:
        low, high = self._bounds()
        shape = ", ".join(str(a) if a == b else f"{a}..{b}" for a, b in zip(low, high, strict=True))
        absent = len(self) - len(self._extents)
        return f"<Samples: {counted(len(self), 'row')} of ({shape}) {self.dtype}" + (
            f", {absent:,} absent>" if absent else ">"
        )

    @property
    def present(self) -> np.ndarray:
        """Whether each sample is there."""
        return np.ones(len(self), bool) if self._present is None else self._present

    @property
    def shapes(self) -> np.ndarray:
        """A row per sample, with -1 where it is absent."""
        shapes = np.full((len(self), self._extents.shape[1]), -1)
        shapes[self.present] = self._extents
        return shapes

    @property
    def offsets(self) -> np.ndarray:
        """`flat()[offsets[i]:offsets[i + 1]]` holds the values of sample i."""
        lengths = np.zeros(len(self), np.int64)
        joins = self._joins_on_first_axis()
        lengths[self.present] = self._extents[:, 0] if joins else self._extents.prod(axis=1)
        return boundaries(lengths)

    def flat(self) -> np.ndarray:
        """The samples joined along their first axis, or raveled if their other axes differ."""
        if self._nested:
            return Samples._joined(list(self._values())).stack()
        if self._joins_on_first_axis():
            return self._raveled().reshape(int(self._extents[:, 0].sum()), *self._bounds()[1][1:])
        return self._raveled()

    def stack(self) -> np.ndarray:
        """One array with the rows as its first axis. The samples must have one shape."""
        if self._present is not None:
            raise ValueError(f"sample {self._present.argmin()} is absent; use pad() instead")
        low, high = self._bounds()
        if low != high:
            raise ValueError(f"the samples have shapes from {low} to {high}; use pad() instead")
        if self._nested:
            return np.stack([items.stack() for items in self._values()])
        return self._raveled().reshape(len(self), *high)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.stack(), dtype, copy=copy)

    def pad(self, fill: Any = None, shape: Sequence[int] | None = None) -> np.ndarray:
        """Stack, with each axis at its longest (or as in `shape`) and `fill` in the gaps.

        `fill` defaults to NaN, NaT, the empty string or 0. The dtype widens if it must hold it.
        """
        fill = missing_value(self.dtype, fill)
        blank = np.zeros((), self.dtype) if fill is None else holding(fill, self.dtype)
        largest = self._largest()
        shape = largest if shape is None else tuple(shape)
        if len(self._extents) and (len(shape) != len(largest) or np.greater(largest, shape).any()):
            raise ValueError(f"samples as large as {largest} cannot be padded to {shape}")
        return self._padded(blank, shape)

    def _padded(self, blank: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """`pad`, in the dtype of `blank`."""
        largest = self._largest()
        result = np.full((len(self), *shape), blank)
        rows = np.flatnonzero(self.present)
        if not len(rows):
            return result
        if self._nested:
            for row, items in zip(rows.tolist(), self._values(), strict=True):
                result[row, : len(items)] = items._padded(blank, shape[1:])
        elif not shape:
            result[rows] = self._raveled()
        elif self._joins_on_first_axis() and largest[1:] == shape[1:] and np.prod(shape) < 512:
            lengths = np.diff(self.offsets)
            result[np.arange(shape[0]) < lengths[:, None]] = self.flat()
        else:
            for row, value in zip(rows.tolist(), self._arrays(), strict=True):
                result[(row, *map(slice, value.shape))] = value
        return result

    def to_arrow(self) -> Any:
        """A pyarrow array of nested lists, with null where a sample is absent."""
        from zagged.engine.columnar import to_arrow

        return to_arrow(self)

    def to_awkward(self) -> Any:
        """An Awkward Array, with None where a sample is absent."""
        from zagged.engine.columnar import to_awkward

        return to_awkward(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1:
            arrays = [np.asarray(x) if isinstance(x, Samples) else x for x in inputs]
            return getattr(ufunc, method)(*arrays, **options)
        (out,) = options.pop("out", (None,))
        if out is not None and not isinstance(out, Samples):
            return ufunc(*(np.asarray(x) for x in inputs), out=out, **options)
        operands = inputs if out is None else (*inputs, out)
        if not self._nested and all(self._lines_up(x) for x in operands):
            flats = [x._raveled() if isinstance(x, Samples) else x for x in inputs]
            result = ufunc(*flats, out=None if out is None else out._raveled(), **options)
            return Samples(result, self._extents, self._present) if out is None else out
        targets = itertools.repeat(None) if out is None else out
        results = []
        for target, *row in zip(targets, *(self._per_row(x) for x in inputs), strict=False):
            absent = any(x is None for x in row)
            if absent and target is not None:
                raise ValueError("a sample cannot be combined in place with an absent one")
            into = {} if target is None else {"out": (target,)}
            results.append(None if absent else ufunc(*row, **into, **options))
        return Samples._of(results, self.dtype, self._extents.shape[1]) if out is None else out

    def _lines_up(self, other: Any) -> bool:
        if not isinstance(other, Samples):
            return not isinstance(other, list | tuple) and np.ndim(other) == 0
        return (
            not other._nested
            and np.array_equal(other._extents, self._extents)
            and np.array_equal(other.present, self.present)
        )

    def _per_row(self, other: Any) -> Sequence[Any]:
        return per_row(other, len(self), len(self._largest()))

    def _each(self, key: tuple[Any, ...]) -> Samples:
        """`sample[key]` of each sample."""
        parts = parts_of(key)
        if not any(part is Ellipsis for part in parts) and not self._nested:
            key = (*key, Ellipsis)
        arrays = self._values() if self._nested else self._arrays()
        picked = [next(arrays)[key] if there else None for there in self.present.tolist()]
        return Samples._of(picked, self.dtype, result_rank(key, self._extents.shape[1]))

    def _like(self, content: Any, extents: np.ndarray, present: np.ndarray | None) -> Samples:
        return Samples(
            content,
            extents,
            present,
            dtype=self.dtype,
            template=self._template,
            to_array=self._to_array,
        )

    @property
    def _nested(self) -> bool:
        content = self._content
        return isinstance(content, list) and bool(content) and isinstance(content[0], Samples)

    @cached_property
    def _ends(self) -> np.ndarray:
        return boundaries(self._extents.prod(axis=1))

    @cached_property
    def _places(self) -> np.ndarray:
        return self.present.cumsum() - 1

    def _one(self, row: int) -> Any:
        if self._present is not None:
            if not self._present[row]:
                return None
            row = self._places[row]
        if isinstance(self._content, list):
            return self._content[row]
        return self._content[self._ends[row] : self._ends[row + 1]].reshape(self._extents[row])

    def _values(self) -> Iterator[Any]:
        """The samples that are present."""
        content = self._content
        if isinstance(content, list):
            return iter(content)
        ends = self._ends.tolist()
        cells = zip(ends, ends[1:], self._extents.tolist(), strict=False)
        return (content[a:b].reshape(shape) for a, b, shape in cells)

    def _arrays(self) -> Iterator[np.ndarray]:
        return map(self._to_array, self._values())

    def _raveled(self) -> np.ndarray:
        if isinstance(self._content, np.ndarray):
            return self._content
        flat = np.concatenate([np.empty(0, self.dtype), *self._arrays()], axis=None)
        if self._to_array is np.asarray:
            self._content = flat
        return flat

    def _bounds(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        extents = self._extents
        if not len(extents):
            return self._template, self._template
        if not extents.strides[0] or not extents.size:
            return tuple(extents[0].tolist()), tuple(extents[0].tolist())
        return tuple(extents.min(axis=0).tolist()), tuple(extents.max(axis=0).tolist())

    def _largest(self) -> tuple[int, ...]:
        if not self._nested:
            return self._bounds()[1]
        inner = [items._largest() for items in self._values() if len(items)]
        inner = inner or [self._content[0]._template]
        return (*self._bounds()[1], *np.max(inner, axis=0).tolist())

    def _joins_on_first_axis(self) -> bool:
        low, high = self._bounds()
        return bool(low) and low[1:] == high[1:]


def per_row(value: Any, count: int, rank: int) -> Sequence[Any]:
    """An operand for each of `count` samples of this rank, as NumPy would broadcast it."""
    if isinstance(value, list | tuple):
        try:
            array = np.asarray(value)
        except ValueError:  # ragged
            array = None
        if array is not None and array.dtype != object and array.ndim <= rank:
            return [value] * count
    elif not isinstance(value, Samples):
        if np.ndim(value) <= rank:
            return [value] * count
        value = np.asanyarray(value)
    if len(value) not in (1, count):
        raise ValueError(f"{counted(len(value), 'value')} cannot be spread over {count} rows")
    return list(value) * (1 if len(value) == count else count)
