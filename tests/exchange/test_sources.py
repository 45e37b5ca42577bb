"""What the names of sources and targets are taken for."""

import shutil

from click.testing import CliRunner

import zagged
from tests.exchange.collection_helpers import imported
from zagged.cli import main


def test_a_forgotten_repository_does_not_make_one_of_the_last_source(data, tmp_path):
    last = shutil.copytree(data / "dicom", tmp_path / "scans")
    before = sorted(last.iterdir())
    result = CliRunner().invoke(main, ["import", str(data / "dicom"), str(last)])
    assert result.exit_code == 1 and "The last argument must be" in result.stderr
    assert sorted(last.iterdir()) == before
    (empty := tmp_path / "empty").mkdir()
    CliRunner().invoke(main, ["import", str(last), str(empty)])
    assert len(imported(zagged.open(empty), last, append=True)[0]) == 4
