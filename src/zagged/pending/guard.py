"""The check that an append through plain Zarr has left no array behind."""

from __future__ import annotations

from zagged.engine.workspace import Workspace
from zagged.history.compare import lengths_in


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
        before = lengths_in(base, group)
        for dim, lengths in lengths_in(workspace, group).items():
            if len(lengths) > 1 and len(before.get(dim, ())) == 1:
                (short, one), (long, other) = min(lengths.items()), max(lengths.items())
                raise ValueError(
                    f"{one} would have length {short} along {dim!r}, but {other} {long}. "
                    "Append to every variable, or use commit(check=False)."
                )
