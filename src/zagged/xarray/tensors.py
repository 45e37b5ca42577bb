"""Writing the variables along a dataset's rows to its tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from zagged.engine import declare, edits
from zagged.engine.casting import missing_value
from zagged.engine.reader import TensorReader
from zagged.engine.samples import Samples
from zagged.engine.workspace import Workspace
from zagged.format.nodes import join
from zagged.store.options import ViewOptions
from zagged.store.serving import differs
from zagged.store.view import View
from zagged.support.progress import progress
from zagged.support.ranges import boundaries, cuts
from zagged.xarray.accessor import size_variables

BATCH_BYTES = 64 << 20


class TensorWrite:
    """One write, inside `atomic`. The data may be of the padded or of the ragged view."""

    def __init__(self, workspace: Workspace, path: str, data: xr.Dataset) -> None:
        self.workspace, self.path, self.data = workspace, path, data
        self.view = View(workspace.frozen(), path, ViewOptions(ids=True))
        self.row_dim = self.view.dataset.row_dim
        self.id_name = f"{self.row_dim}_id"
        self.size_names = {
            d: n for d, n in size_variables(data).items() if data[n].dims == (self.row_dim,)
        }
        self.ragged = {*self.view.ragged, *self.size_names}
        self.ragged |= {f"{dim}_padded" for dim in self.ragged}
        self.owned = [
            n for n, v in data.variables.items() if {self.row_dim, *self.ragged} & set(v.dims)
        ]
        added = set(self.view.names) - {node.name for node in workspace.tensors(path)}
        added |= {
            *self.size_names.values(),
            self.id_name,
            *(f"{n}_present" for n in data.variables),
        }
        self.names = [name for name in self.owned if name not in added and not self._derived(name)]

    def append(self) -> None:
        count = self.data.sizes[self.row_dim]
        for _, columns in self._batches(count, self._lengths(None, count), None):
            edits.extend(self.workspace, self.path, columns)

    def update(self, region: Any) -> None:
        positions = self._positions(region)
        ids, lengths = self.view.rows.ids(positions), self._lengths(positions, len(positions))
        for part, columns in self._batches(len(positions), lengths, positions):
            for name, values in columns.items():
                path = join(self.path, name)
                labels = name in self.data.coords and name in self.view.names
                if edits.replace_changed(self.workspace, path, ids[part], values).any() and labels:
                    raise ValueError(
                        f"{name}: the coordinate differs from the stored one, so the rows may be "
                        "in another order. Open the view with ids=True, or drop the coordinate."
                    )

    def _derived(self, name: Any) -> bool:
        node = self.workspace.get(join(self.path, name))
        return node is not None and node.schema.derived is not None

    def _positions(self, region: Any) -> range | np.ndarray:
        rows = self.view.rows
        if self.id_name in self.data.variables and self.id_name in self.view.names:
            positions = rows.positions(self.data[self.id_name].values)
            if (positions < 0).any() or len(np.unique(positions)) < len(positions):
                raise ValueError(f"{self.id_name} repeats an id, or has one of no row")
            return positions
        part = region.get(self.row_dim) if isinstance(region, Mapping) else None
        if region is not None and (not isinstance(part, slice) or len(region) > 1):
            raise ValueError(f"a region of a dataset is a slice of its rows: {self.row_dim!r}")
        selected = range(len(rows))[part or slice(None)]
        if self.data.sizes.get(self.row_dim, len(selected)) != len(selected):
            raise ValueError(
                f"The data has {self.data.sizes[self.row_dim]} rows, not {len(selected)}. Pass "
                f"region={{{self.row_dim!r}: slice(...)}} or append_dim={self.row_dim!r}."
            )
        return selected

    def _lengths(self, positions: range | np.ndarray | None, count: int) -> dict[Any, np.ndarray]:
        """Of each ragged dimension that the data uses, in each of its rows."""
        lengths = {}
        for dim in {dim for name in self.names for dim in self.data[name].dims} & self.ragged:
            stored = self._stored_dim(dim)
            if stored in self.view.ragged and self.view.of_items(stored):
                raise ValueError(f"{dim!r} varies by item. Assign to the sequence tensor instead.")
            if stored in self.size_names:
                lengths[dim] = self.data[self.size_names[stored]].values.astype(np.int64)
            elif positions is not None:
                lengths[dim] = self.view.ragged[stored].lengths(positions)
            else:
                lengths[dim] = self._used(dim, count)
        return lengths

    def _stored_dim(self, dim: Any) -> str:
        known = dim in self.view.ragged or dim in self.size_names
        return dim if known else dim.removesuffix("_padded")

    def _used(self, dim: Any, count: int) -> np.ndarray:
        """For new rows without sizes: up to the last position where any variable has a value."""
        lengths = np.zeros(count, np.int64)
        steps = xr.Variable(dim, np.arange(1, self.data.sizes[dim] + 1))
        for name in [name for name in self.names if dim in self.data[name].dims]:
            variable = self.data.variables[name]
            if self.row_dim not in variable.dims:
                raise ValueError(f"{name}: new rows that are joined along {dim!r} need {dim}_size")
            others = [axis for axis in variable.dims if axis != self.row_dim]
            lengths = np.maximum(lengths, (variable.notnull() * steps).max(others).values)
        return lengths

    def _batches(
        self, count: int, lengths: dict[Any, np.ndarray], positions: range | np.ndarray | None
    ) -> Iterator[tuple[slice, dict[str, Any]]]:
        variables = {name: self._declared(name, lengths) for name in self.names}
        offsets = {dim: boundaries(sizes) for dim, sizes in lengths.items()}
        costs = np.ones(count, np.int64)
        for name, variable in variables.items():
            step = math.prod(variable.shape[1:]) * variable.dtype.itemsize
            costs += step * lengths.get(variable.dims[0], 1)
            if variable.dims[0] != self.row_dim and offsets[variable.dims[0]][-1] != len(variable):
                raise ValueError(f"{name}: its {len(variable)} values are not those of these rows")
        with progress("Writing rows", count) as advance:
            for a, b in pairwise(cuts(costs, BATCH_BYTES)):
                parts = {
                    name: v[a:b]
                    if v.dims[0] == self.row_dim
                    else v[slice(*offsets[v.dims[0]][[a, b]])]
                    for name, v in variables.items()
                }
                sizes = {dim: sizes[a:b] for dim, sizes in lengths.items()}
                rows = None if positions is None else positions[a:b]
                yield (
                    slice(a, b),
                    {
                        name: self._column(name, part, sizes, slice(a, b), rows)
                        for name, part in zip(parts, _computed(list(parts.values())), strict=True)
                    },
                )
                advance(b - a)

    def _declared(self, name: Any, lengths: dict[Any, np.ndarray]) -> xr.Variable:
        """The variable in the order of its tensor's axes. The tensor is created if it is new."""
        variable, node = self.data.variables[name], self.workspace.get(join(self.path, name))
        first = (
            self.row_dim
            if self.row_dim in variable.dims
            else next(d for d in variable.dims if d in lengths)
        )
        variable = variable.transpose(first, ...)
        axes = {
            self._stored_dim(d) if d in lengths else d: d
            for d in variable.dims
            if d != self.row_dim
        }
        if node is None:
            dims = {
                new: None if dim in lengths else variable.sizes[dim] for new, dim in axes.items()
            }
            schema = declare.make_schema(name, variable.dtype, dims)
            declare.create_tensor(self.workspace, self.path, name, schema, variable.attrs)
        elif (stored := node.schema.dims) is not None:
            order = [node.schema.sequence] * bool(node.schema.sequence) + [dim for dim, _ in stored]
            if set(order) != set(axes):
                raise ValueError(
                    f"{name} has the dimensions {variable.dims}, but its tensor {order}"
                )
            units = variable.attrs.get("units"), node.attrs.get("units")
            if None not in units and units[0] != units[1]:
                raise ValueError(f"{name} has the units {units[0]!r}, but its tensor {units[1]!r}")
            variable = variable.transpose(..., *(axes[dim] for dim in order))
        if variable.dims[0] != self.row_dim and any(dim in lengths for dim in variable.dims[1:]):
            raise ValueError(f"{name} has two ragged dimensions, so it needs {self.row_dim!r} too")
        return variable

    def _column(
        self, name: str, variable: xr.Variable, sizes: dict[Any, np.ndarray], part: slice, rows: Any
    ) -> Any:
        reader = TensorReader(
            self.workspace, self.workspace.require(join(self.path, name), "tensor")
        )
        values = variable.values
        if variable.dims[0] != self.row_dim:
            samples: Any = Samples.from_flat(values, sizes[variable.dims[0]])
        else:
            samples = _trimmed(name, values, [sizes.get(dim) for dim in variable.dims[1:]])
        present = np.ones(len(samples), bool)
        if f"{name}_present" in self.data.variables:
            present = self.data[f"{name}_present"][part].values
        elif rows is not None and name in self.view.names:
            present = reader.entries(rows)[0]
        kind, unmask = (
            reader.decoder.kind,
            values.dtype.kind == "f" and reader.decoder.dtype.kind != "f",
        )
        if present.all() and not kind.opaque and not unmask and reader.schema.fill is None:
            return samples
        column = []
        for there, sample in zip(present.tolist(), Samples._of(list(samples)), strict=True):
            if not there and _missing(sample).all():
                column.append(None)
            elif kind.opaque:
                column.append(kind.from_array(sample))
            else:
                masks = values.dtype.kind == "f" and (unmask or reader.schema.fill is not None)
                column.append(np.ma.masked_array(sample, np.isnan(sample)) if masks else sample)
        return column


def _computed(variables: list[xr.Variable]) -> tuple[xr.Variable, ...]:
    import dask

    return dask.compute(*variables, traverse=False)


def _missing(values: np.ndarray) -> np.ndarray:
    """Where a cell holds what padding does."""
    values = values.astype(np.dtypes.StringDType()) if values.dtype.kind in "UO" else values
    blank = missing_value(values.dtype)
    blank = np.zeros((), values.dtype) if blank is None else np.array(blank, values.dtype)
    return np.asarray(~differs(values, blank))


def _trimmed(name: str, values: np.ndarray, sizes: list[np.ndarray | None]) -> Any:
    """The samples in a padded array, given each row's length along its ragged axes."""
    if all(lengths is None for lengths in sizes):
        return values
    real = np.ones(values.shape, bool)
    extents = np.tile(values.shape[1:], (len(values), 1))
    for axis, lengths in enumerate(sizes, 1):
        if lengths is not None:
            if lengths.max() > values.shape[axis]:
                raise ValueError(f"{name} is cut off: a row has length {lengths.max()}")
            steps = np.arange(values.shape[axis]) < lengths[:, None]
            real &= np.expand_dims(steps, [n for n in range(1, values.ndim) if n != axis])
            extents[:, axis - 1] = lengths
    # Comparisons and counts have no missing value to keep in the padding; numbers and times do.
    if values.dtype.kind in "fcmM" and not _missing(values[~real]).all():
        raise ValueError(f"{name} has values in the padding. Mask it with .where() first.")
    return Samples(values[real], extents)
