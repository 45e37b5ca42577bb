"""The values of plain Zarr arrays, decoded and encoded in batches."""

from zagged.engine.arrays.edits import (
    ChunkEdits,
    adopt,
    assign,
    encode_block,
    encode_region,
    write_chunks,
)
from zagged.engine.arrays.layout import Layout, layout_of
from zagged.engine.arrays.lifecycle import create_array, resize
from zagged.engine.arrays.reader import ArrayReader
from zagged.engine.codec_safety import check_codecs

__all__ = [
    "ArrayReader",
    "ChunkEdits",
    "Layout",
    "adopt",
    "assign",
    "check_codecs",
    "create_array",
    "encode_block",
    "encode_region",
    "layout_of",
    "resize",
    "write_chunks",
]
