"""`zagged.write`: the fast, guarded way to store xarray objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import xarray as xr

from zagged.api.transaction import Transaction
from zagged.engine.workspace import Workspace
from zagged.format.nodes import clean_path, join
from zagged.store.keys import PROVENANCE
from zagged.xarray.dense import DenseWrite
from zagged.xarray.packing import packing_of
from zagged.xarray.tensors import TensorWrite


def write(
    data: xr.Dataset | xr.DataArray | xr.DataTree,
    tx: Transaction,
    path: str = "",
    *,
    append_dim: str | None = None,
    region: Mapping[str, slice | str] | Literal["auto"] | None = None,
    existing: Literal["raise", "skip", "replace"] = "raise",
    encoding: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Store variables in the group or dataset at `path`: all of them or, if it raises, none.

    In a dataset, variables along its rows become tensors; all others become plain arrays.
    `existing` says what to do with steps of `append_dim` that are stored already. `encoding` is
    by variable, as in `to_zarr`. A value that would not read back as it is raises ValueError.
    """
    if not isinstance(tx, Transaction):
        raise TypeError(f"write needs a transaction, not {type(tx).__name__}")
    if existing not in ("raise", "skip", "replace"):
        raise ValueError(f"existing must be 'raise', 'skip' or 'replace', not {existing!r}")
    if append_dim is not None and region is not None:
        raise ValueError("Pass append_dim or region, not both.")
    workspace, groups = tx._workspace, _groups(data, clean_path(path))
    known = {name for group in groups.values() for name in group.variables}
    for name in (encoding or {}).keys() - known:
        raise ValueError(f"encoding names {name!r}, which is no variable of the data")
    if append_dim is not None and not any(append_dim in group.dims for group in groups.values()):
        raise ValueError(f"append_dim={append_dim!r} is no dimension of the data")
    with workspace.atomic():
        for at, group in groups.items():
            group = group.copy()
            for name in group.variables.keys() & (encoding or {}).keys():
                group.variables[name].encoding = dict((encoding or {})[str(name)])
            _inherit_units(group)
            _write_group(workspace, at, group, append_dim, region, existing)


def _groups(data: Any, path: str) -> dict[str, xr.Dataset]:
    if isinstance(data, xr.DataTree):
        return {
            clean_path(join(path, "" if node is data else node.relative_to(data))): node.to_dataset(
                inherit=node is data
            )
            for node in data.subtree
        }
    if isinstance(data, xr.DataArray):
        if data.name is None:
            raise ValueError("A DataArray needs a name to be stored under: use .rename('name').")
        return {path: data.to_dataset()}
    if not isinstance(data, xr.Dataset):
        raise TypeError(f"write takes a Dataset, DataArray or DataTree, not {type(data).__name__}")
    return {path: data}


def _inherit_units(data: xr.Dataset) -> None:
    """The bounds of times that are not decoded have their units, by CF's rule."""
    for variable in data.variables.values():
        packing, bounds = packing_of(variable.attrs), variable.attrs.get("bounds")
        if "units" in packing and isinstance(bounds, str) and bounds in data.variables:
            for name in packing.keys() & {"units", "calendar"}:
                data.variables[bounds].attrs.setdefault(name, packing[name])


def _write_group(
    workspace: Workspace, path: str, data: xr.Dataset, dim: str | None, region: Any, existing: str
) -> None:
    node, attrs = workspace.get(path), xr.conventions.encode_dataset_coordinates(data)[1]
    in_part = region is not None
    if node is not None and node.type == "dataset":
        tensors = TensorWrite(workspace, path, data)
        if tensors.names and dim == node.row_dim:
            tensors.append()
        elif tensors.names and dim is not None:
            raise ValueError(f"{tensors.names[0]}: tensors are appended to along {node.row_dim!r}")
        elif tensors.names:
            tensors.update(region)
        data, region = data.drop_vars(tensors.owned), None if tensors.names else region
    dense = DenseWrite(workspace, path) if data.variables or node is None else None
    if dense is not None and region is not None:
        dense.region(data, region)
    elif dense is not None and dim in data.dims:
        dense.append(data, str(dim), existing)
    elif dense is not None:
        dense.whole(data)
    node = workspace.get(path)
    assert node is not None
    old = node.attrs
    new = old | {name: value for name, value in attrs.items() if name not in PROVENANCE}
    if "coordinates" in old:
        names = f"{old['coordinates']} {new['coordinates']}".split()
        new["coordinates"] = " ".join(dict.fromkeys(names))
    if not in_part and (changed := node.with_attrs(new)).meta != node.with_attrs(old).meta:
        workspace.put(changed)
