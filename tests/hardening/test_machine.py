"""What a real machine does to a process: a full disk, Ctrl-C, no permission, few descriptors."""

import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import zagged

PRELUDE = """
import os, resource, signal, sys, time
import numpy as np
import zagged
from zagged.cli import main
from zagged.format import pack_writer
from zagged.storage.local import LocalStorage

def interrupt(method, after):
    "Send this process Ctrl-C around the first such call, from the thread that makes it."
    original = getattr(LocalStorage, method)
    def interrupted(*arguments):
        setattr(LocalStorage, method, original)
        result = original(*arguments) if after else None
        os.kill(os.getpid(), signal.SIGINT)
        return result if after else original(*arguments)
    setattr(LocalStorage, method, interrupted)

def wait():
    for _ in range(1000):
        time.sleep(0.01)

def limit(what, value):
    resource.setrlimit(what, (value, resource.getrlimit(what)[1]))

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def run(folder, code):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=40)


@pytest.fixture
def repo(repo, tmp_path):
    """At `repo.zagged`, beside a folder of files to import."""
    with repo.transaction("Before") as tx:
        tx.create_dataset("d").create_tensor("x", "u1", compression=None)
        tx.dataset("d").append({"x": np.ones(300, "u1")})
    (tmp_path / "files").mkdir()
    for n in range(3):
        np.save(tmp_path / "files" / f"{n}.npy", np.random.default_rng(n).random(9000))
    return repo


def sums(repo):
    """Of the samples, in a repository that is whole and takes another commit."""
    repo = zagged.open(repo.url)
    assert repo.verify().ok
    with repo.transaction() as tx:
        tx.dataset("d").attrs["again"] = True
    return [int(sample.sum()) for sample in repo.snapshot().dataset("d")["x"]]


IMPORT = 'main(["import", "files", "repo.zagged", "--path", "new", "--kinds", "npy=bytes"])'


def test_a_commit_to_a_full_disk_succeeds_once_there_is_room(repo, tmp_path):
    done = run(
        tmp_path,
        """
        tx = zagged.open("repo.zagged").transaction()
        tx.dataset("d").append({"x": np.ones(50_000, "u1")})
        limit(resource.RLIMIT_FSIZE, 10_000)
        try:
            tx.commit()
        except OSError as error:
            print(error, os.listdir("repo.zagged/tmp"))
        limit(resource.RLIMIT_FSIZE, resource.RLIM_INFINITY)
        tx.commit()
        """,
    )
    assert "File too large" in done.stdout and done.stdout.endswith("[]\n"), done.stderr
    assert sums(repo) == [300, 50_000]


def test_the_command_explains_a_full_disk(repo, tmp_path):
    done = run(tmp_path, f"limit(resource.RLIMIT_FSIZE, 10_000); {IMPORT}")
    assert done.returncode == 1
    assert "File too large" in done.stderr and "Traceback" not in done.stderr
    assert len(repo.log()) == 2 and sums(repo) == [300]


@pytest.mark.parametrize(
    ("method", "after"), [("swap_root", True), ("create", True)], ids=["ingest", "commit"]
)
def test_ctrl_c_ends_the_command_with_a_message(repo, tmp_path, method, after):
    done = run(tmp_path, f"interrupt({method!r}, {after}); {IMPORT}")
    assert done.returncode == 130
    assert "Interrupted" in done.stderr and "Traceback" not in done.stderr
    assert len(repo.log()) == 2 and sums(repo) == [300]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("interrupt('create', False); ds.extend({'x': [row] * 400}); wait()", [300]),
        ("ds.append({'x': row}); interrupt('create', True)", [300]),
        ("ds.append({'x': row}); ds.ids; interrupt('swap_root', True)", [300, 1000]),
    ],
    ids=["while packs are stored", "early in the commit", "just after the swap"],
)
def test_ctrl_c_in_a_script_commits_all_or_nothing(repo, tmp_path, steps, expected):
    done = run(
        tmp_path,
        f"""
        pack_writer.PACK_BYTES = 50_000
        with zagged.open("repo.zagged").transaction() as tx:
            ds, row = tx.dataset("d"), np.ones(1000, "u1")
            {steps}
        """,
    )
    assert done.returncode == -signal.SIGINT, done.stderr
    assert sums(repo) == expected


def test_a_read_only_folder_reads_and_explains_a_write(repo, tmp_path):
    subprocess.run(["chmod", "-R", "a+rX,a-w", tmp_path], check=True)
    try:
        done = run(
            tmp_path,
            """
            def use():
                print(repo.snapshot().dataset("d")["x"][0].sum(), repo.verify().ok)

            repo = zagged.open("repo.zagged")
            repo._context.storage.url = "repo.zagged"  # the folders above are private
            use()  # imports, while the library's own files can be read
            if os.getuid() == 0:
                os.setuid(65534)
            repo._context.packs.cache.clear()
            repo._context.storage.forget()
            use()
            with repo.transaction() as tx:
                tx.dataset("d").append({"x": np.ones(500, "u1")})
            """,
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
    assert done.stdout == "300 True\n" * 2, done.stderr
    assert "Check the folder's permissions" in done.stderr
    assert sums(repo) == [300]


def test_256_descriptors_are_enough_for_many_packs_and_repositories(repo, tmp_path):
    done = run(
        tmp_path,
        """
        limit(resource.RLIMIT_NOFILE, 256)
        os.fsync = lambda _: None
        pack_writer.PACK_BYTES = 200
        with zagged.open("repo.zagged").transaction() as tx:
            tx.dataset("d").extend({"x": np.ones((300, 200), "u1")})
        repos = [zagged.open("repo.zagged") for _ in range(4)]
        print(len(os.listdir("repo.zagged/packs")) > 300, repos[0].verify().ok)
        print({int(repo.snapshot().dataset("d")["x"][:].flat().sum()) for repo in repos})
        """,
    )
    assert done.stdout == "True True\n{60300}\n", done.stderr


def test_the_package_and_its_help_load_no_heavy_library(tmp_path):
    code = """
        main(["--help"], standalone_mode=False)
        print({"xarray", "dask", "zarr", "pandas"} & set(sys.modules))
        """
    done = run(tmp_path, code)
    assert "Usage:" in done.stdout and done.stdout.endswith("set()\n"), done.stderr
