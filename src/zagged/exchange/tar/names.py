"""A member's name is its sample's key, then a suffix such as `.seg.png` that names its field."""

from __future__ import annotations

from collections.abc import Container

KEY = "__key__"
DOTLESS = "__data__"  # the tensor of members that have no suffix
NO_SAMPLES = ".__absent__"  # the suffix of the empty member that stands for a row without samples
NO_ITEMS = "empty"  # the extension of the empty member that stands for a sequence without items


def split(name: str) -> tuple[str, str]:
    """At the first dot of the base name. One that only hides the file belongs to the key."""
    start = name.rfind("/") + 1
    while name.startswith(".", start):
        start += 1
    dot = name.find(".", start)
    return (name, "") if dot < 0 else (name[:dot], name[dot:])


def tensor_name(suffix: str) -> str:
    name = suffix[1:] or DOTLESS
    return f"{name}_member" if name == KEY else name


def exported_from(suffix: str, tensors: Container[str]) -> tuple[str, int | None] | None:
    """The tensor, and the item of a sequence, for which an export wrote this suffix."""
    whole = suffix[1:]
    stem = whole.rpartition(".")[0]
    for name in (whole, stem):
        if name in tensors:
            return name, None
    name, _, item = stem.rpartition(".")
    is_item = name in tensors and item.isascii() and item.isdigit() and len(item) < 19
    return (name, int(item)) if is_item else None
