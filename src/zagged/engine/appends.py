"""Single appends: each is checked at once, and they are stored together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from zagged.engine import edits
from zagged.engine.encoder import only_shrinks
from zagged.engine.kinds import Encoded, Kind, get_kind
from zagged.engine.prepare import BAD_VALUE, Batch, prepare_one, takes_arrays_as_they_are
from zagged.engine.workspace import Workspace
from zagged.format.nodes import Node
from zagged.links import Link

BUFFER_BYTES = 4 << 20
ROW_BYTES = 256


def append(workspace: Workspace, path: str, row: Mapping[str, Any]) -> None:
    if type(row) is not dict and not isinstance(row, Mapping):
        raise TypeError(f"a row maps tensors' names to samples; {row!r:.40} does not")
    buffer: Any = workspace.buffers.get(("rows", path))
    if buffer is None or buffer.size > BUFFER_BYTES:
        with workspace.lock:
            workspace.check_open()
            workspace.refresh()
            buffer = _Rows(workspace, path)
    prepared = buffer.prepare(row)  # without the lock: a lazy value may read the transaction
    with workspace.lock:
        workspace.check_open()
        if prepared is not None and buffer.is_current(workspace):
            workspace.buffers["rows", path] = buffer
            workspace.revision += 1
            buffer.size += prepared[1]
            buffer.rows.append(prepared[0])  # one step, which Ctrl-C cannot split
            return
    edits.extend(workspace, path, {name: [row[name]] for name in row} or [{}])


def row_count(workspace: Workspace, path: str) -> int | None:
    """The dataset's length, if appends are waiting; asking must not store them one by one."""
    buffer: Any = workspace.buffers.get(("rows", path))
    return None if buffer is None else buffer.stored + len(buffer.rows)


class _Lane:
    """Prepares the samples of one tensor."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.schema = schema = node.schema
        self.kind = get_kind(schema.kind)
        self.dims = schema.dims or ()
        self.as_given = schema.numpy_dtype if takes_arrays_as_they_are(self.kind, schema) else None
        self.learns = type(self.kind).learn is not Kind.learn
        self.prepare = prepare_one(self.kind, schema)

    def item(self, value: Any) -> np.ndarray | Encoded | None:
        """What to keep of a value; None if it needs the general path."""
        if type(value) is np.ndarray and self.as_given is not None and value.dtype == self.as_given:
            return value.copy() if value.nbytes <= BUFFER_BYTES else None
        if isinstance(value, Link):
            return None
        try:
            if self.learns and self.kind.learn([value], self.schema) != self.schema:
                return None
            item = self.prepare(value)
        except BAD_VALUE:
            return None
        if isinstance(item, np.ndarray):
            return item.copy()
        return item if isinstance(item, Encoded) else None

    def batch(self, samples: list[Any]) -> Batch | None:
        """None if all are absent."""
        items = [item for item in samples if item is not None]
        if not items:
            return None
        present = np.array([item is not None for item in samples])
        shapes = np.array([item.shape for item in items], np.int64)
        arrays = all(type(item) is np.ndarray for item in items)
        return Batch(present, shapes.reshape(len(items), len(self.dims)), items, arrays)


class _Rows:
    """Takes only rows that nothing but the storage can refuse later."""

    def __init__(self, workspace: Workspace, path: str) -> None:
        dataset = workspace.require(path, "dataset")
        self.path = path
        self.stored = dataset.indexes["rows"].summary.length
        self.rows: list[dict[str, Any]] = []
        self.size = 0
        self._keyed = bool(dataset.key)
        tensors = workspace.tensors(path)
        sources = {node.schema.derived.source for node in tensors if node.schema.derived}
        self._simple = {n.name: n for n in tensors if n.id not in sources and _is_simple(n)}
        self._lanes: dict[str, _Lane] = {}
        self._revision = workspace.revision

    def is_current(self, workspace: Workspace) -> bool:
        """Whether the dataset is as this found it, but for the rows that wait here."""
        waits = workspace.buffers.get(("rows", self.path)) is self
        return waits or self._revision == workspace.revision

    def prepare(self, row: Mapping[str, Any]) -> tuple[dict[str, Any], int] | None:
        """What to keep of a row, and its size; None if it needs the general path."""
        if self._keyed:
            return None
        accepted, size = {}, ROW_BYTES
        lengths: dict[str, int] = {}
        for name, value in row.items():
            lane = self._lanes.get(name)
            if lane is None:
                if name not in self._simple:
                    return None
                lane = self._lanes[name] = _Lane(self._simple[name])
            if value is None:
                continue
            item = lane.item(value)
            if item is None or len(item.shape) != len(lane.dims):
                return None
            for (dim, fixed), length in zip(lane.dims, item.shape, strict=True):
                if length != (lengths.setdefault(dim, length) if fixed is None else fixed):
                    return None
            accepted[name] = item
            size += len(item.data) if isinstance(item, Encoded) else item.nbytes
        return accepted, size

    def apply(self, workspace: Workspace) -> None:
        tensors = [
            (lane.node, batch)
            for name, lane in list(self._lanes.items())
            if (batch := lane.batch([row.get(name) for row in self.rows])) is not None
        ]
        if self.rows:
            edits.add_rows(workspace, self.path, len(self.rows), tensors)


def _is_simple(node: Node) -> bool:
    schema = node.schema
    settled = schema.dtype is not None and schema.dims is not None
    plain = not (schema.sequence or schema.derived or schema.tile)
    return settled and plain and (schema.codec is None or only_shrinks(schema.codec))
