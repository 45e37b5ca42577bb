"""How a store reaches a snapshot's keys, and what `live` and `worker` share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from zagged.engine.tree import Tree
from zagged.errors import ReadOnlyError
from zagged.store.keys import Keys, Span
from zagged.store.options import ViewOptions
from zagged.store.view import Pins

MAX_READS = 16384


class Access:
    """A snapshot's keys, which cannot be written."""

    writable = False

    def __init__(self, keys: Keys) -> None:
        self.keys = keys

    def __reduce__(self) -> tuple[Any, ...]:
        return _snapshot, (self.keys.tree, self.keys.options, self.keys.pins)

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.keys.tree.context.storage.url, self.keys.tree.version, self.keys.options

    def token(self) -> tuple[Any, ...]:
        """Differs whenever the contents may."""
        return self.identity

    def is_quick(self, key: str) -> bool:
        """Whether reading a key takes less time than handing it to a thread would."""
        if self.keys.tree.context.storage.remote:
            return False
        return self.keys.is_small_chunk(key)

    def get(self, key: str, span: Span) -> Any:
        return self.keys.get(key, span)

    def size(self, key: str) -> int | None:
        return self.keys.size(key)

    def list_dir(self, prefix: str) -> Iterator[str]:
        return self.keys.list_dir(prefix)

    def list_prefix(self, prefix: str) -> Iterator[str]:
        return self.keys.list_prefix(prefix)

    def set(self, key: str, value: Any, if_missing: bool = False) -> None:
        """None deletes."""
        raise ReadOnlyError("A snapshot's store is read-only. Write through repo.transaction().")

    def set_if_quick(self, key: str, value: Any) -> bool:
        return False

    def delete_dir(self, prefix: str) -> None:
        self.set(prefix, None)


class Reads:
    """What a chunk held when a client read it, for as long as it may write that chunk back.

    Zarr passes the same `str` object to the `get` and to the `set` of one partial write.
    """

    def __init__(self) -> None:
        self._seen: OrderedDict[int, tuple[str, Any]] = OrderedDict()

    def __contains__(self, key: str) -> bool:
        return id(key) in self._seen

    def note(self, key: str, state: Any) -> None:
        self._seen[id(key)] = key, state
        if len(self._seen) > MAX_READS:
            self._seen.popitem(last=False)

    def take(self, key: str) -> Any:
        return self._seen.pop(id(key), (None, None))[1]

    def clear(self) -> None:
        self._seen.clear()


def _snapshot(tree: Tree, options: ViewOptions, pins: Pins | None) -> Access:
    return Access(Keys(tree, options, pins))
