"""The rows of a source: which variables become tensors, and how each is cut."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from zagged.exchange.netcdf import variables as reading
from zagged.exchange.netcdf.cuts import Cut, Values
from zagged.exchange.netcdf.variables import Group, Variable
from zagged.format.nodes import Computed
from zagged.support.ranges import cuts

ROW_BYTES = 64  # what a sample costs in bookkeeping


@dataclass
class Layout:
    row_dim: str
    count: int
    attrs: dict[str, Any]
    origin: dict[str, Any]
    tensors: dict[str, Cut] = field(default_factory=dict)
    arrays: dict[str, Variable] = field(default_factory=dict)  # those without rows
    computed: dict[str, Computed] = field(default_factory=dict)
    key: tuple[str, ...] = ()  # of an exported dataset

    @classmethod
    def of(
        cls,
        group: Group,
        row_dim: str,
        count: int,
        joined: Mapping[str, np.ndarray],
        padded: Mapping[str, np.ndarray],
        computed: Mapping[str, Computed],
    ) -> Layout:
        """`joined` and `padded` have each row's length, by ragged dimension."""
        layout = cls(row_dim, count, group.attrs, dict(group.origin), computed=dict(computed))
        for name, variable in group.variables.items():
            dims = variable.dims
            along = [dim for dim in dims if dim == row_dim or dim in joined]
            if name in computed:
                continue
            if len(along) > 1 or (along and len(set(dims)) < len(dims)):
                raise ValueError(
                    f"the variable {name!r} has the dimensions ({', '.join(dims)}), which cannot "
                    f"be cut into one sample for each {row_dim!r}"
                )
            if along and along[0] in joined:
                layout.tensors[name] = Cut.joined(variable, along[0], joined[along[0]])
            elif along or not padded.keys().isdisjoint(dims):
                rows = variable.fronted(row_dim) if along else variable.repeated(row_dim, count)
                layout.tensors[name] = Cut(rows, {d: padded[d] for d in dims if d in padded})
            else:
                layout.arrays[name] = variable
        return layout

    def batches(self) -> Iterator[tuple[int, int]]:
        """Ranges of rows that take a bounded amount of memory, or are one row. At least one."""
        if self.count <= 1:
            return iter([(0, self.count)])
        costs = np.full(self.count, ROW_BYTES * (len(self.tensors) + 1))
        for cut in self.tensors.values():
            costs += cut.costs()
        large = np.flatnonzero(costs > reading.BLOCK_BYTES).tolist()
        return pairwise(sorted({*cuts(costs, reading.BLOCK_BYTES), *large}))


@dataclass
class Part:
    """Consecutive rows of one source, read."""

    source: str  # its name
    layout: Layout
    count: int
    columns: dict[str, Values]
    follows: bool  # whether earlier rows of the source have been written

    @classmethod
    def read(cls, source: str, layout: Layout, start: int, stop: int) -> Part:
        columns = {name: cut.rows(start, stop) for name, cut in layout.tensors.items()}
        return cls(source, layout, stop - start, columns, start > 0)
