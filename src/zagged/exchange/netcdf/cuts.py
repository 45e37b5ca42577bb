"""How a variable is cut into one sample per row."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from zagged.engine.declare import make_schema
from zagged.engine.samples import Samples
from zagged.exchange.netcdf.harmony import Cell
from zagged.exchange.netcdf.variables import BLOCK_BYTES, Region, Variable
from zagged.format.schema import Schema
from zagged.support.ranges import boundaries

Values = Samples | list[Any]


@dataclass(slots=True)
class Cut:
    """The variable's first axis is the rows, and its ragged axes are padded.

    With `offsets`, its first axis is instead a ragged one, along which the rows are joined.
    """

    variable: Variable
    lengths: dict[str, np.ndarray] = field(default_factory=dict)  # of each row, by ragged axis
    offsets: np.ndarray | None = None

    @classmethod
    def joined(cls, variable: Variable, dim: str, lengths: np.ndarray) -> Cut:
        return cls(variable.fronted(dim), {dim: lengths}, boundaries(lengths))

    @property
    def dims(self) -> dict[str, int | None]:
        """Of a sample."""
        axes = list(zip(self.variable.dims, self.variable.shape, strict=True))
        sample = axes[self.offsets is None :]
        return {dim: None if dim in self.lengths else length for dim, length in sample}

    @property
    def cell(self) -> Cell:
        return Cell(self.variable.dtype, self.variable.fill)

    def schema(self, name: str) -> Schema:
        """Of a new tensor for it."""
        if self.variable.dtype.kind == "T" and not self.dims:
            return make_schema(name, kind="text")
        return make_schema(name, self.variable.dtype, self.dims, fill_value=self.variable.fill)

    def costs(self) -> np.ndarray | int:
        """The bytes that reading each row takes."""
        cost = math.prod(self.variable.shape[1:]) * self.variable.cell_bytes
        return cost if self.offsets is None else cost * np.diff(self.offsets)

    def rows(self, start: int, stop: int) -> Values:
        """A single large row is read on demand."""
        variable, dims = self.variable, self.dims
        shapes = np.empty((stop - start, len(dims)), np.int64)
        for axis, (dim, length) in enumerate(dims.items()):
            shapes[:, axis] = self.lengths[dim][start:stop] if length is None else length
        if len(shapes) == 1 and math.prod(shapes[0].tolist()) * variable.cell_bytes > BLOCK_BYTES:
            return [self._row(start, tuple(shapes[0].tolist()))]
        if self.offsets is not None:
            flat = variable[int(self.offsets[start]) : int(self.offsets[stop])]
        elif None not in dims.values():
            flat = variable[start:stop]
        else:
            largest = shapes.max(axis=0, initial=0).tolist()
            flat = variable[(slice(start, stop), *map(slice, largest))]
            if len(shapes) > 1:
                flat = flat[within(shapes, largest)]
        return Samples(np.ascontiguousarray(flat).reshape(-1), shapes)

    def _row(self, row: int, shape: tuple[int, ...]) -> Variable:
        variable, offsets = self.variable, self.offsets

        def read(region: Region) -> np.ndarray:
            if offsets is None:
                return variable.read((slice(row, row + 1), *region))[0]
            first = int(offsets[row])
            return variable.read(
                (slice(first + region[0].start, first + region[0].stop), *region[1:])
            )

        return replace(variable, dims=tuple(self.dims), shape=shape, read=read)


def within(shapes: np.ndarray, padded: list[int]) -> np.ndarray:
    """Which cells of a padded stack belong to samples of these shapes."""
    inside = np.ones((len(shapes), *padded), bool)
    for axis, length in enumerate(padded):
        spread = [length if other == axis else 1 for other in range(len(padded))]
        inside &= (np.arange(length) < shapes[:, axis, None]).reshape(len(shapes), *spread)
    return inside
