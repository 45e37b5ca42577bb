"""Writing variables to plain arrays: whole, into a region, or appended."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from zagged.compute.writes import Write, write_arrays
from zagged.engine.arrays import layout_of, resize
from zagged.engine.declare import create_group
from zagged.engine.selection import Selection
from zagged.engine.workspace import Workspace
from zagged.format.nodes import join
from zagged.store.options import ViewOptions
from zagged.support.ranges import run_starts
from zagged.support.text import some
from zagged.xarray.creating import create_arrays
from zagged.xarray.opening import open_group
from zagged.xarray.packing import SCALING, Packing, packing_of, same_packing

Starts = dict[Any, int]  # where the data begins along the dimensions that it covers in part


class DenseWrite:
    """One write to the arrays of one group, inside `atomic`."""

    def __init__(self, workspace: Workspace, path: str) -> None:
        self.workspace = workspace
        self.path = path
        create_group(workspace, path)
        self._read_stored()

    def whole(self, data: xr.Dataset) -> None:
        """Add variables, and overwrite those that exist."""
        data = self._aligned(data, ())
        created = self._create(data)
        names = [name for name in data.variables if name in created or name not in data.xindexes]
        self._write(data, names, {}, created)

    def region(self, data: xr.Dataset, region: Any) -> None:
        region = dict.fromkeys(data.dims, "auto") if region == "auto" else region
        if not isinstance(region, Mapping):
            raise TypeError("region maps dimensions to slices or 'auto', or is 'auto'")
        self._require_stored(data, list(data.variables))
        starts = {dim: self._start(data, dim, part) for dim, part in region.items()}
        data = self._aligned(data, starts)
        inside = [name for name, v in data.variables.items() if starts.keys() & set(v.dims)]
        self._check_unchanged(data, [name for name in data.variables if name not in inside])
        self._write(data, [name for name in inside if name not in data.xindexes], starts)

    def append(self, data: xr.Dataset, dim: str, existing: str) -> None:
        if dim not in data.dims:
            raise ValueError(
                f"append_dim={dim!r} is none of the dimensions {some(list(data.dims))}"
            )
        if dim in data.indexes and not (index := data.indexes[dim]).is_unique:
            raise ValueError(f"{dim}: {index[index.duplicated()][0]} is in the new data twice")
        if dim not in self.stored.dims:
            if known := [name for name in data.data_vars if name in self.stored.variables]:
                raise ValueError(f"{known[0]}: the stored array has no dimension {dim!r}")
            return self.whole(data)
        along = [name for name, variable in data.variables.items() if dim in variable.dims]
        self._require_stored(data, along)
        for name, variable in self.stored.variables.items():
            if dim in variable.dims and name not in along:
                raise ValueError(f"{name} is stored along {dim!r}, but missing from the new data")
        data = self._aligned(data, [dim])
        others = [name for name in data.variables if name not in along]
        self._check_unchanged(data, [name for name in others if name in self.stored.variables])
        created = self._create(data)
        self._write(data, created, {}, created)
        data = self._without_known(data, dim, along, existing)
        start = self.stored.sizes[dim]
        for name in along:
            sizes = self.stored.variables[name].sizes
            shape = [n + data.sizes[dim] * (axis == dim) for axis, n in sizes.items()]
            resize(self.workspace, self._at(name), shape)
        self._write(data, along, {dim: start})

    def _at(self, name: Any) -> str:
        return join(self.path, name)

    def _read_stored(self) -> None:
        tree = self.workspace.frozen()
        if getattr(tree.get(self.path), "type", "") == "dataset":
            tree = Selection(tree, self.path, None, [])
        options = ViewOptions(provenance=False)
        self.raw = open_group(tree, self.path, options, **_UNDECODED)
        # Decoding takes attributes off the variables that it is given.
        self.stored = xr.decode_cf(self.raw.copy(), concat_characters=False, decode_coords=False)

    def _create(self, data: xr.Dataset) -> list[Any]:
        variables, _ = xr.conventions.encode_dataset_coordinates(data)
        new = {name: v for name, v in variables.items() if name not in self.stored.variables}
        if new:
            create_arrays(self.workspace, self.path, new)
            self._read_stored()
        return list(new)

    def _require_stored(self, data: xr.Dataset, names: list[Any]) -> None:
        for name in names:
            if name not in self.stored.variables:
                raise ValueError(
                    f"{name} is not stored yet. Write it whole first, or leave it out."
                )

    def _aligned(self, data: xr.Dataset, partial: Any) -> xr.Dataset:
        """The data with its coordinates in the stored order, along the dimensions that it fills."""
        for dim in [dim for dim in data.dims if dim in self.stored.dims and dim not in partial]:
            if data.sizes[dim] != self.stored.sizes[dim]:
                name = next(name for name, v in data.variables.items() if dim in v.dims)
                raise ValueError(
                    f"{name}: {dim!r} has length {data.sizes[dim]}, but the stored one "
                    f"{self.stored.sizes[dim]}. To add to it, pass append_dim={dim!r}."
                )
            if dim in data.indexes and dim in self.stored.indexes:
                new, old = self._labels(data, dim), self.stored.indexes[dim]
                if not new.equals(old):
                    order = new.get_indexer(old) if new.is_unique and old.is_unique else [-1]
                    if min(order) < 0:
                        raise ValueError(f"{dim}: its values differ from the stored coordinate's")
                    data = data.isel({dim: order})
        return data

    def _labels(self, data: xr.Dataset, dim: Any) -> Any:
        """A coordinate's values as they would read back."""
        variable, stored = self._decoded(dim, data.variables[dim]), self.stored.variables[dim]
        if variable.dtype.kind == stored.dtype.kind == "f":
            variable = variable.astype(stored.dtype)
        return xr.IndexVariable(dim, variable.values).to_index()

    def _start(self, data: xr.Dataset, dim: Any, part: Any) -> int:
        if dim not in data.dims or dim not in self.stored.dims:
            raise ValueError(f"region names {dim!r}, which is no dimension of both sides")
        labelled, count = dim in data.indexes and dim in self.stored.indexes, data.sizes[dim]
        if part == "auto":
            found = (
                self.stored.indexes[dim].get_indexer(self._labels(data, dim)) if labelled else [0]
            )
            part = slice(max(int(found[0]), 0), None) if len(found) else slice(0, 0)
            part = slice(part.start, part.start + count)
        steps = range(self.stored.sizes[dim])[part] if isinstance(part, slice) else None
        if steps is None or steps.step != 1 or len(steps) != count:
            raise ValueError(f"{dim}: the region {part} does not fit data of length {count}")
        if labelled and not self._labels(data, dim).equals(self.stored.indexes[dim][part]):
            raise ValueError(f"{dim}: its values differ from those stored in the region {part}")
        return steps.start

    def _check_unchanged(self, data: xr.Dataset, names: list[Any]) -> None:
        for name in [name for name in names if name not in data.xindexes]:
            variable, convert = self._prepared(name, data.variables[name], False)
            stored = self.raw.variables[name]
            if not xr.Variable(stored.dims, convert(variable)).equals(stored):
                raise ValueError(
                    f"{name} differs from the stored one, which this write does not cover. "
                    "Leave it out, or write it by itself."
                )

    def _without_known(self, data: xr.Dataset, dim: str, along: list[Any], how: str) -> xr.Dataset:
        """The steps that are not stored yet. With "replace", the others are written in place."""
        if dim not in data.indexes or dim not in self.stored.indexes:
            return data
        labels, stored = self._labels(data, dim), self.stored.indexes[dim]
        known = labels.isin(stored)
        if known.any() and how == "raise":
            raise ValueError(
                f"{dim}: {labels[known][0]} is stored already. "
                "Pass existing='skip' or existing='replace'."
            )
        if known.any() and how == "replace":
            steps, places = np.flatnonzero(known), stored.get_indexer(labels[known])
            first = run_starts((np.diff(steps) == 1) & (np.diff(places) == 1))
            for run, start in zip(np.split(steps, first[1:]), places[first].tolist(), strict=True):
                part = data.isel({dim: slice(run[0], run[-1] + 1)})
                self._write(part, [name for name in along if name != dim], {dim: start})
        return data.isel({dim: ~known}) if known.any() else data

    def _decoded(self, name: Any, variable: xr.Variable) -> xr.Variable:
        if not packing_of(variable.attrs):
            return variable
        return xr.conventions.decode_cf_variable(
            name, variable.copy(False), concat_characters=False
        )

    def _prepared(self, name: Any, variable: xr.Variable, new: bool) -> tuple[xr.Variable, Packing]:
        raw, stored = self.raw.variables[name], self.stored.variables[name]
        if set(variable.dims) != set(stored.dims):
            raise ValueError(f"{name} has the dimensions {variable.dims}, not {stored.dims}")
        own = packing_of(variable.attrs)
        is_raw = bool(own) and (new or same_packing(own, packing_of(raw.attrs)))
        variable = variable if is_raw else self._decoded(name, variable)
        units = variable.attrs.get("units"), stored.attrs.get("units")
        if not is_raw and None not in units and units[0] != units[1]:
            raise ValueError(f"{name} has the units {units[0]!r}, but the stored one {units[1]!r}")
        scales = (
            {n: e[n] for n in SCALING if n in e} for e in (variable.encoding, stored.encoding)
        )
        layout = layout_of(self.workspace.require(self._at(name), "array"))
        is_raw |= new and variable.dtype.kind in "iuf" and not packing_of(variable.encoding)
        encoding = None if is_raw else stored.encoding
        packing = Packing(self._at(name), layout, raw.attrs, encoding, new or same_packing(*scales))
        return variable.transpose(*stored.dims), packing

    def _write(self, data: xr.Dataset, names: Any, starts: Starts, created: Any = ()) -> None:
        writes = []
        for name in names:
            variable, packing = self._prepared(name, data.variables[name], name in created)
            origin = tuple(starts.get(dim, 0) for dim in variable.dims)
            values = variable if variable.chunks is None else variable.data
            writes.append(Write(self._at(name), origin, values, packing))
        write_arrays(self.workspace, writes)


_UNDECODED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords"),
    False,
)
