"""Checks that several kinds share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from zagged.errors import ZaggedError
from zagged.format.schema import Dims, Schema, parse_dtype

MAX_PIXELS = 1 << 28  # of one encoded picture, page or frame
MAX_DECODED = 1 << 32  # bytes that a file which is only decoded whole may grow to


def fixed_schema(schema: Schema, dtype: str | None, dims: Dims) -> Schema:
    """`schema` with the dtype and rank that its kind always has. Declared dims keep their names."""
    if dtype is not None and schema.dtype not in (None, dtype):
        raise TypeError(
            f"a tensor of kind {schema.kind!r} has dtype {parse_dtype(dtype)}, "
            f"not {schema.numpy_dtype}. Leave dtype out."
        )
    if schema.dims is not None and len(schema.dims) != len(dims):
        raise ValueError(
            f"a sample of kind {schema.kind!r} has {len(dims)} axes, "
            f"but dims names {len(schema.dims)}. Leave dims out."
        )
    return schema.replace(
        dtype=dtype or schema.dtype, dims=dims if schema.dims is None else schema.dims
    )


def check_pixels(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(
            f"its header claims {height:,} x {width:,} pixels, but an encoded image has 1 to "
            f"{MAX_PIXELS:,}. Store a larger one as an array, which is tiled."
        )


def check_decoded(shape: tuple[int, ...], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_DECODED:
        raise ValueError(
            f"its header claims the shape {shape}, but a file may decode to at most "
            f"{MAX_DECODED:,} bytes. Store it as an array, which is tiled."
        )


def check_shape(found: tuple[int, ...], recorded: tuple[int, ...]) -> None:
    if tuple(found) != tuple(recorded):
        raise ValueError(f"it decodes to the shape {tuple(found)}, not {tuple(recorded)}")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report the many errors that a decoder has for a bad file as one ValueError."""
    try:
        yield
    except (ImportError, MemoryError, ZaggedError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read it as {what}: {error or type(error).__name__}") from error
