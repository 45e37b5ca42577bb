"""The check that an append through plain Zarr has left no array behind."""

from __future__ import annotations

from zagged.engine.declare import array_axes
from zagged.engine.tree import Tree
from zagged.engine.workspace import Workspace


def check_lengths(workspace: Workspace) -> None:
    """Raise if arrays of a group that agreed on the length of a dimension no longer do."""
    base, groups = workspace.base, set()
    for path in workspace.touched:
        node = workspace.get(path)
        if node is not None and node.type == "array" and path:
            old = base.get(path)
            if old is None or old.meta != node.meta:
                groups.add(node.parent)
    for group in groups:
        before = _lengths(base, group)
        for dim, lengths in _lengths(workspace, group).items():
            if len(lengths) > 1 and len(before.get(dim, ())) == 1:
                (short, one), (long, other) = min(lengths.items()), max(lengths.items())
                raise ValueError(
                    f"{one} would have length {short} along {dim!r}, but {other} {long}. "
                    "Append to every variable, or use commit(check=False)."
                )


def _lengths(tree: Tree, group: str) -> dict[str, dict[int, str]]:
    """For each dimension, an array of each length."""
    lengths: dict[str, dict[int, str]] = {}
    for node in tree.children(group):
        for dim, length in array_axes(node) if node.type == "array" else ():
            lengths.setdefault(dim, {})[length] = node.path
    return lengths
