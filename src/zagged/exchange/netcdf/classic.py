"""How long a classic netCDF file must be. The library reads the missing end of one as zeros."""

from __future__ import annotations

import math
from typing import BinaryIO

_CELL_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))  # by nc_type


def needed_bytes(file: BinaryIO) -> int:
    """Where the last value ends, by the header; 0 for a file that is not classic."""
    magic = file.read(4)
    if magic not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        return 0
    wide = 8 if magic[3] == 5 else 4

    def number(size: int = wide) -> int:
        data = file.read(size)
        if len(data) < size:
            raise ValueError("it is cut off in its header")
        return int.from_bytes(data)

    def skip(cell_bytes: int) -> None:
        size = number() * cell_bytes
        file.seek(min(size + -size % 4, 1 << 40), 1)

    def cell_bytes() -> int:
        return _CELL_BYTES.get(number(4), 0)

    def entries() -> range:
        number(4)
        return range(number())

    def skip_attributes() -> None:
        for _ in entries():
            skip(1)
            skip(cell_bytes())

    records, lengths = number(), {}
    for dim in entries():
        skip(1)
        lengths[dim] = number()
    skip_attributes()
    fixed_end, record_end, record_sizes = 0, 0, []
    for _ in entries():
        skip(1)
        if (rank := number()) > 1024:
            raise ValueError("its header is damaged")
        shape = [lengths.get(number(), 1) for _ in range(rank)]
        skip_attributes()
        size = cell_bytes() * math.prod(length or 1 for length in shape)
        number()
        end = number(4 if magic[3] == 1 else 8) + size
        if 0 in shape:
            record_end = max(record_end, end)
            record_sizes.append(size)
        else:
            fixed_end = max(fixed_end, end)
    if records in (0, (1 << 8 * wide) - 1) or not record_sizes:  # all ones: as many as there are
        return fixed_end
    stride = sum(size + -size % 4 * (len(record_sizes) > 1) for size in record_sizes)
    return max(fixed_end, record_end + (records - 1) * stride)
