"""Rows of a dataset at one commit, as shards that a worker opens by URI."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np

from zagged.api import repository
from zagged.api.batches import whole_number
from zagged.api.dataset import Dataset
from zagged.engine.tree import Tree
from zagged.errors import CorruptionError
from zagged.links import files
from zagged.links.sources import Options
from zagged.links.systems import already_there
from zagged.links.urls import Location, normalise
from zagged.shards.descriptor import VERSION, Descriptor, location
from zagged.shards.formats import FORMATS, ROWS, Format
from zagged.shards.shard import Shard, collect, publish
from zagged.support.ranges import expand, runs_of

MAX_SHARDS = 100_000
MAX_SCATTERED = 100_000_000  # rows of a shard that is not one range

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


class _Details(msgspec.Struct):
    commit: str
    dataset: str
    tensors: list[str] | None
    rows: list[tuple[_Count, _Count]]  # the start and length of each range of positions


def shards(dataset: Dataset, n: int, uri: Location | None = None) -> Shard:
    """A list of `n` shards whose lengths differ by at most one.

    With a `uri` their descriptors are written there and beside it; without, each URI holds its own.
    """
    n = whole_number("n", n, 1)
    if n > MAX_SHARDS:
        raise ValueError(f"A dataset can be cut into at most {MAX_SHARDS:,} shards, not {n:,}.")
    tree = dataset._tree.frozen()
    if tree.commit_id is None:
        raise ValueError(
            "Shards are pinned to a commit, and this dataset is a transaction's. Commit, then use "
            "repo.snapshot().dataset().shards(n)."
        )
    whole = Dataset(Tree.at(tree.context, tree.commit_id), dataset.path)
    names = None if dataset.tensors.keys() == whole.tensors.keys() else list(dataset.tensors)
    storage = tree.context.storage
    options = getattr(storage, "_options", None)
    uri = None if uri is None else normalise(uri)
    repo = location(storage.url, uri)
    if uri is not None and files.exists(uri, options):
        raise already_there(uri)
    parts = []
    for i, (start, stop) in enumerate(pairwise(i * len(dataset) // n for i in range(n + 1))):
        rows = [(start, stop - start)]
        if dataset._node.selected:
            runs = runs_of(whole.positions(dataset._rows.ids(range(start, stop))))
            rows = list(zip(runs[0].tolist(), runs[1].tolist(), strict=True))
        details = msgspec.to_builtins(_Details(tree.commit_id, dataset.path, names, rows))
        described = Descriptor(VERSION, ROWS, repo, details=details)
        parts.append(publish(described, uri and f"{uri}-{i:05}", options))
    return collect(parts, uri, options)


def _load(url: str, options: Options | None, details: Any, **access: Any) -> Dataset:
    """`access` is `allow_links` and `credentials`, which no descriptor can grant."""
    try:
        wanted = msgspec.convert(details, _Details)
    except msgspec.ValidationError as error:
        raise CorruptionError(f"The descriptor of a shard of rows is damaged: {error}") from error
    dataset = (
        repository.open(url, options, **access).snapshot(wanted.commit).dataset(wanted.dataset)
    )
    starts, lengths = np.array(wanted.rows, np.int64).reshape(-1, 2).T
    if (starts + lengths).max(initial=0) > len(dataset):
        raise CorruptionError(f"A shard names rows past the {len(dataset):,} of its dataset.")
    if len(starts) == 1:
        return dataset.select(slice(starts[0], starts[0] + lengths[0]), wanted.tensors)
    if lengths.sum(dtype=float) > MAX_SCATTERED:
        raise ValueError(f"A shard may have {MAX_SCATTERED:,} scattered rows. Make more shards.")
    return dataset.select(expand(starts, lengths), wanted.tensors)


FORMATS[ROWS] = Format(None, _load, is_file=False)
