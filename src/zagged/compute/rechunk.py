"""Giving an array, the arrays of a group, or a tensor another grid or codec."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from zagged.compute.rechunk_arrays import rechunk_arrays
from zagged.compute.rechunk_options import KEEP, check_names
from zagged.compute.rechunk_tensors import rechunk_tensor
from zagged.engine.arrays import layout_of
from zagged.engine.casting import labelled
from zagged.engine.workspace import Workspace
from zagged.format.nodes import Node


def rechunk(
    workspace: Workspace,
    path: str,
    chunks: Any = None,
    *,
    max_mem: int | str = "512MB",
    compression: Any = KEEP,
    shards: Any = KEEP,
    block_size: Any = KEEP,
) -> None:
    """`max_mem` bounds what one task holds. An option that is left out stays as it is."""
    from dask.utils import parse_bytes

    limit = parse_bytes(max_mem)
    if chunks is None and all(option is KEEP for option in (compression, shards, block_size)):
        raise ValueError("Say what to change: chunks, compression, shards or block_size.")
    with workspace.atomic():
        node = workspace.get(path) or workspace.require(path, "array")
        if node.type == "tensor":
            if shards is not KEEP:
                raise ValueError(f"{path} is a tensor, which has no shards.")
            rechunk_tensor(workspace, node, chunks, limit, compression, block_size)
        elif block_size is not KEEP:
            raise ValueError(f"block_size is for tensors, and {path or '/'} is none.")
        else:
            choices = [(node, chunks, shards)]
            if node.type != "array":
                choices = _members(workspace, path, chunks, shards)
            rechunk_arrays(workspace, path, choices, limit, compression)


def _members(
    workspace: Workspace, path: str, chunks: Any, shards: Any
) -> list[tuple[Node, Any, Any]]:
    """Each plain array below a group, with the part of the choices that is about its dimensions."""
    arrays = [(node, layout_of(node).dims) for node in workspace.walk(path) if node.type == "array"]
    try:
        if not arrays:
            raise ValueError("it holds no plain array. To change a tensor, give its own path.")
        for choice in (chunks, shards):
            if isinstance(choice, Mapping):
                check_names(choice, [dim for _, dims in arrays for dim in dims])
            elif choice is not None and choice is not KEEP:
                raise TypeError("for a group, give lengths by dimension, such as {'time': -1}")
    except (ValueError, TypeError) as error:
        raise labelled(error, path or "/") from None

    def own(choice: Any, dims: tuple[str | None, ...], otherwise: Any) -> Any:
        if not isinstance(choice, Mapping):
            return choice
        return {dim: side for dim, side in choice.items() if dim in dims} or otherwise

    return [(node, own(chunks, dims, None), own(shards, dims, KEEP)) for node, dims in arrays]
