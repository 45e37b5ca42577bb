"""The most memory that a call holds."""

import tracemalloc
from unittest.mock import patch
from weakref import WeakKeyDictionary

from zagged.format.pack_writer import PackWriter


def peak_of(work):
    """Its answer and its peak. Packs lie in mappings, which tracemalloc does not see, so the most
    that they held is added."""
    add, touched, in_packs = PackWriter.add, WeakKeyDictionary(), [0]

    def counted(writer, *arguments):
        places = add(writer, *arguments)
        for pack, buffer in list(writer.packs.unstored.items()):
            if pack in writer.written:
                touched[buffer] = max(touched.get(buffer, 0), buffer.tell())
        in_packs.append(sum(touched.values()))
        return places

    with patch.object(PackWriter, "add", counted):
        tracemalloc.start()
        try:
            return work(), tracemalloc.get_traced_memory()[1] + max(in_packs)
        finally:
            tracemalloc.stop()
