import pytest

import zagged
from zagged.format.records import Root


def rewrite_root(repo, change):
    storage = repo._context.storage
    data, token = storage.read_root()
    storage.swap_root(token, change(data))


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"version": 2}, "format version 2"), ({"features": ("holograms",)}, "features holograms")],
)
def test_a_later_format_is_refused_by_name(repo, fields, words):
    rewrite_root(repo, lambda data: Root.decode(data).replace(branches=7, **fields).encode())
    with pytest.raises(zagged.FormatError, match=f"{words}.*Upgrade zagged"):
        zagged.open(repo.url).snapshot()


def test_every_flipped_bit_and_cut_of_the_root_shows(repo):
    data = repo._context.storage.get("root")
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]):
            with pytest.raises(zagged.CorruptionError, match="the root is damaged"):
                Root.decode(damaged)


@pytest.mark.parametrize("words", ["fails its checksum", "is missing"])
def test_a_damaged_commit_is_named(repo, words):
    storage, name = repo._context.storage, f"commits/{repo.branches['main']}"
    data = storage.get(name)
    storage.delete([name])
    if "checksum" in words:
        storage.create(name, data.replace(b"writer", b"Writer"))
    with pytest.raises(zagged.CorruptionError, match=f"{name} {words}"):
        zagged.open(repo.url).snapshot()
