"""Importing tar shards

20,000 JPEG members of about 12 kB, in 4 shards, become one commit in a local repository. The peer
is a bare `tarfile` pass that writes the same bytes to one file and syncs it.
"""

from __future__ import annotations

import io
import itertools
import os
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import zagged
from benchmarks.harness import Result, race, within

MEMBERS = 20_000


def run(work: Path) -> Iterable[Result]:
    random, pictures = np.random.default_rng(0), []
    for side in random.integers(96, 176, 200):
        noise = random.integers(0, 256, (side, side, 3), np.uint8)
        Image.fromarray(noise).save(file := io.BytesIO(), "jpeg")
        pictures.append(file.getvalue())
    members = [pictures[i % len(pictures)] + b"%d" % i for i in range(MEMBERS)]
    with zagged.TarWriter(work / "in-%d.tar", MEMBERS // 4) as writer:
        for i, data in enumerate(members):
            writer.write(f"{i:06}.jpg", data)
    targets = (work / f"out-{n}" for n in itertools.count())

    def ours() -> Path:
        with zagged.create(target := next(targets)).transaction() as tx:
            zagged.ingest(writer.output_paths, tx)
        return target

    def bare() -> Path:
        with open(target := next(targets), "wb") as out:
            for path in writer.output_paths:
                with tarfile.open(path) as tar:
                    for member in tar:
                        out.write(tar.extractfile(member).read())
            out.flush()
            os.fsync(out.fileno())
        return target

    def check(target: Path) -> None:
        if target.is_file():
            assert target.read_bytes() == b"".join(members)
            target.unlink()
        else:
            jpg = zagged.open(target).snapshot().dataset()["jpg"]
            assert [jpg.raw(i) for i in range(len(jpg))] == members
            shutil.rmtree(target)

    figures = race({"zagged": ours, "tarfile": bare}, check, rounds=3)
    yield Result("Import 20,000 JPEG members", "s", figures, [within("tarfile", 2)])
