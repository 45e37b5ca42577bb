"""Refusing Zarr metadata whose codecs would run a stranger's code."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from zagged.errors import FormatError

_DTYPE_SETTINGS = ("dtype", "astype", "encode_dtype", "decode_dtype")


def check_codecs(document: Any, path: str = "") -> None:
    """Raise FormatError if reading by this metadata could run stored code.

    It takes any JSON value, and knows arrays and consolidated metadata of Zarr formats 2 and 3.
    """
    for key, value in _settings(document):
        if _unpickles(value) or (key in _DTYPE_SETTINGS and _holds_objects(value)):
            raise FormatError(
                f"{path or '/'}: a codec with {key}={value!r:.60} is refused, since reading could "
                "run stored code. Write the array with a codec for plain bytes, such as 'zstd'."
            )


def _settings(document: Any) -> Iterator[tuple[str, str]]:
    """Each string in the codecs, however deep, with the key above it."""
    documents = [document]
    waiting: list[tuple[str, Any]] = []
    while documents:
        if isinstance(document := documents.pop(), dict):
            waiting += [(key, document.get(key)) for key in ("codecs", "filters", "compressor")]
            documents.append(document.get("consolidated_metadata"))
            if isinstance(members := document.get("metadata"), dict):
                documents += members.values()
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list | tuple):
            waiting += [(key, item) for item in value]
        elif isinstance(value, str):
            yield key, value


def _unpickles(name: str) -> bool:
    name = name.removeprefix("numcodecs.")
    numcodecs = sys.modules.get("numcodecs")  # nothing is registered before it is imported
    codec = numcodecs and numcodecs.registry.codec_registry.get(name)
    return name == "pickle" or (isinstance(codec, type) and issubclass(codec, numcodecs.Pickle))  # type: ignore[union-attr]


def _holds_objects(dtype: str) -> bool:
    try:
        return np.dtype(dtype).hasobject
    except (TypeError, ValueError, SyntaxError):
        return False
