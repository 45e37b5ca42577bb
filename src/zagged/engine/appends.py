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
    with workspace.lock:
        workspace.check_open()
        buffer: Any = workspace.buffers.get(("rows", path))
        if buffer is None or buffer.size > BUFFER_BYTES:
            workspace.refresh()
            buffer = _Rows(workspace, path)
        if buffer.add(row):
            workspace.buffers["rows", path] = buffer
            workspace.revision += 1
        else:
            edits.extend(workspace, path, {name: [row[name]] for name in row} or [{}])


def row_count(workspace: Workspace, path: str) -> int | None:
    """The dataset's length, if appends are waiting; asking must not store them one by one."""
    buffer: Any = workspace.buffers.get(("rows", path))
    return None if buffer is None else buffer.stored + buffer.count


class _Lane:
    """The waiting samples of one tensor."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.schema = schema = node.schema
        self.kind = get_kind(schema.kind)
        self.dims = schema.dims or ()
        self.as_given = schema.numpy_dtype if takes_arrays_as_they_are(self.kind, schema) else None
        self.learns = type(self.kind).learn is not Kind.learn
        self.prepare = prepare_one(self.kind, schema)
        self.rows: list[int] = []
        self.items: list[Any] = []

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

    def batch(self, count: int) -> Batch:
        present = np.zeros(count, bool)
        present[self.rows] = True
        shapes = np.array([item.shape for item in self.items], np.int64)
        arrays = all(type(item) is np.ndarray for item in self.items)
        return Batch(present, shapes.reshape(len(self.rows), len(self.dims)), self.items, arrays)


class _Rows:
    """Takes only rows that nothing but the storage can refuse later."""

    def __init__(self, workspace: Workspace, path: str) -> None:
        dataset = workspace.require(path, "dataset")
        self.path = path
        self.stored = dataset.indexes["rows"].summary.length
        self.count = self.size = 0
        self._keyed = bool(dataset.key)
        tensors = workspace.tensors(path)
        sources = {node.schema.derived.source for node in tensors if node.schema.derived}
        self._simple = {n.name: n for n in tensors if n.id not in sources and _is_simple(n)}
        self._lanes: dict[str, _Lane] = {}

    def add(self, row: Mapping[str, Any]) -> bool:
        if self._keyed:
            return False
        accepted, lengths, size = [], {}, ROW_BYTES  # type: ignore[var-annotated]
        for name, value in row.items():
            lane = self._lanes.get(name)
            if lane is None:
                if name not in self._simple:
                    return False
                lane = self._lanes[name] = _Lane(self._simple[name])
            if value is None:
                continue
            item = lane.item(value)
            if item is None or len(item.shape) != len(lane.dims):
                return False
            for (dim, fixed), length in zip(lane.dims, item.shape, strict=True):
                if length != (lengths.setdefault(dim, length) if fixed is None else fixed):
                    return False
            accepted.append((lane, item))
            size += len(item.data) if isinstance(item, Encoded) else item.nbytes
        for lane, item in accepted:
            lane.rows.append(self.count)
            lane.items.append(item)
        self.count += 1
        self.size += size
        return True

    def apply(self, workspace: Workspace) -> None:
        lanes = [lane for lane in self._lanes.values() if lane.rows]
        tensors = [(lane.node, lane.batch(self.count)) for lane in lanes]
        edits.add_rows(workspace, self.path, self.count, tensors)


def _is_simple(node: Node) -> bool:
    schema = node.schema
    settled = schema.dtype is not None and schema.dims is not None
    plain = not (schema.sequence or schema.derived or schema.tile)
    return settled and plain and (schema.codec is None or only_shrinks(schema.codec))
