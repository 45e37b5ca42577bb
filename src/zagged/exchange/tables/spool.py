"""Batches of a table, parked in a temporary file for a second pass."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator

import pyarrow as pa


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._parts: list[tuple[int, int, pa.Schema]] = []

    def __len__(self) -> int:
        return len(self._parts)

    def add(self, batch: pa.RecordBatch) -> int:
        """Returns the batch's number."""
        data = batch.serialize()
        self._parts.append((self._file.seek(0, 2), len(data), batch.schema))
        self._file.write(data)
        return len(self._parts) - 1

    def __getitem__(self, number: int) -> pa.RecordBatch:
        start, size, schema = self._parts[number]
        self._file.seek(start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self[number] for number in range(len(self)))

    def close(self) -> None:
        self._file.close()
