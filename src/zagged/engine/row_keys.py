"""A dataset's key: an index from the hash of a row's key values to its id."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_128_digest

from zagged.engine.decoder import Decoder
from zagged.engine.kinds import Encoded
from zagged.engine.prepare import Batch
from zagged.engine.reader import TensorReader
from zagged.engine.tree import Tree
from zagged.format.entries import FORM, LINK, MASK, Entries, last_of_each
from zagged.format.index import Index
from zagged.format.index_edit import edited
from zagged.format.nodes import Node, join
from zagged.support.ranges import boundaries

Parts = list[bytes | None]  # of one tensor: each row's bytes without the codec


def stored_keys(tree: Tree, dataset: Node, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of these rows have all of their key, and the hashes of those."""
    columns = []
    for name in dataset.key:
        node = tree.get(join(dataset.path, name))
        if node is None:
            return np.zeros(len(ids), bool), np.empty((0, 2), np.int64)
        present, entries = node.indexes["samples"].lookup(ids)
        if (entries.table[:, FORM] >= LINK).any():
            raise _unfit(node.path)
        contents = Decoder(tree.context, node.schema, node.indexes["tiles"]).contents(entries)
        columns.append(_spread(present, entries.shapes, [bytes(data) for data in contents]))
    return hashed(columns)


def batch_parts(name: str, batch: Batch) -> Parts:
    content = batch.content
    if isinstance(content, np.ndarray):
        ends = boundaries(batch.shapes.prod(axis=1)).tolist()
        return _spread(
            batch.present, batch.shapes, [content[a:b].tobytes() for a, b in pairwise(ends)]
        )
    if isinstance(content, Batch) or not all(isinstance(x, np.ndarray | Encoded) for x in content):
        raise _unfit(name)
    return _spread(
        batch.present,
        batch.shapes,
        [x.data if type(x) is Encoded else x.tobytes() for x in content],
    )


def hashed(columns: Sequence[Parts]) -> tuple[np.ndarray, np.ndarray]:
    rows = list(zip(*columns, strict=True))
    complete = np.array([None not in row for row in rows], bool)
    digests = [xxh3_128_digest(msgspec.msgpack.encode(row)) for row in rows if None not in row]
    return complete, np.frombuffer(b"".join(digests), "<i8").reshape(-1, 2) & MASK


def ids_of(index: Index, hashes: np.ndarray) -> np.ndarray:
    """The id of the row with each key, or -1."""
    found, entries = index.lookup(hashes)
    ids = np.full(len(hashes), -1)
    ids[found] = key_ids(entries)
    return ids


def key_ids(entries: Entries) -> np.ndarray:
    """The row ids in entries of a key index."""
    return np.frombuffer(entries.tight().heap, "<i8")


def unkeyed(tree: Tree, dataset: Node, ids: np.ndarray) -> Node:
    """The dataset without the keys that these rows have in `tree`."""
    if not dataset.key:
        return dataset
    hashes = stored_keys(tree, dataset, ids)[1]
    return dataset.with_indexes(keys=edited(dataset.indexes["keys"], None, hashes))


def keyed(tree: Tree, dataset: Node, ids: np.ndarray) -> Node:
    """The dataset with the keys that these rows have in `tree`, which must be new."""
    if not dataset.key:
        return dataset
    complete, hashes = stored_keys(tree, dataset, ids)
    ids, index = ids[complete], dataset.indexes["keys"]
    repeated = np.ones(len(ids), bool)
    repeated[last_of_each(hashes)] = False
    repeated |= index.lookup(hashes)[0]
    if repeated.any():
        raise ValueError(
            f"The key {describe_key(tree, dataset, int(ids[repeated.argmax()]))} is in the "
            "dataset twice. Use upsert to replace a row."
        )
    entries = Entries.inline(hashes, hashes[:, :0], ids.astype("<i8").tobytes(), 8)
    return dataset.with_indexes(keys=edited(index, entries))


def describe_key(tree: Tree, dataset: Node, row_id: int) -> str:
    values: dict[str, Any] = {}
    for name in dataset.key:
        reader = TensorReader(tree, tree.require(join(dataset.path, name), "tensor"))
        value = reader.decode(reader.samples.lookup([row_id])[1])[0]
        values[name] = value.tolist() if isinstance(value, np.ndarray) else value
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _unfit(name: str) -> TypeError:
    return TypeError(f"{name} is part of the key, so its samples cannot be tiled or linked")


def _spread(present: np.ndarray, shapes: np.ndarray, contents: list[bytes]) -> Parts:
    if shapes.shape[1] > 1:  # the bytes alone do not show the shape
        contents = [s.tobytes() + c for s, c in zip(shapes.astype("<i8"), contents, strict=True)]
    found = iter(contents)
    return [next(found) if there else None for there in present.tolist()]
