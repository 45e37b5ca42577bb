import numpy as np
import pandas as pd
import pytest

from tests.links.sites import members_of, tar_of
from zagged.links import materialize

pa = pytest.importorskip("pyarrow")


@pytest.fixture
def table(local):
    tar, file = local.put("a.tar", tar_of({"x": b"ex"})), local.put("file", b"0123456789")
    return pd.DataFrame(
        {
            "path": [file, file, tar, tar, None, file + "?", file],
            "member": [None, None, "x", "x", None, None, np.nan],
            "offset": [0, np.nan, np.nan, 512, np.nan, np.nan, 3],
            "size": [2, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan],
        }
    )


BYTES = [b"01", b"0123456789", b"ex", b"ex", None, None, None]


def assert_filled(data, errors):
    assert data == BYTES
    assert errors[:4] == [None] * 4
    for error, cause in zip(errors[4:], ["no path", "not exist", "offset and size"], strict=True):
        assert cause in error


@pytest.mark.parametrize(
    "index",
    [range(7), [5] * 7, list("gfedcba"), pd.MultiIndex.from_arrays([[1] * 7] * 2)],
    ids=repr,
)
def test_rows_stay_aligned_and_the_input_is_unchanged(table, index):
    table.index = index
    before = table.copy(deep=True)
    result = materialize(table)
    assert_filled(result["bytes"].tolist(), result["error"].tolist())
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(result.drop(columns=["bytes", "error"]), before)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_columns(table, backend):
    result = materialize(table.convert_dtypes(dtype_backend=backend))
    assert_filled(result["bytes"].tolist(), result["error"].tolist())


def test_an_arrow_table_comes_back_as_one(table):
    result = materialize(materialize(pa.Table.from_pandas(table)))
    assert result.column_names == [*table.columns, "bytes", "error"]
    assert_filled(result["bytes"].to_pylist(), result["error"].to_pylist())


def test_only_rows_without_bytes_are_filled_and_old_errors_are_cleared(table):
    table = table[:3].assign(bytes=[b"kept", b"", np.nan], error=["stays", None, "old"])
    result = materialize(table)
    assert result["bytes"].tolist() == [b"kept", b"", b"ex"]
    assert result["error"].tolist() == ["stays", None, None]
    result = materialize(table, overwrite=True)
    assert (result["bytes"].tolist(), result["error"].tolist()) == (BYTES[:3], [None] * 3)


def test_content_types_choose_the_rows(table):
    table = table[:3].assign(content_type=["image/png", None, "text/plain"])
    assert materialize(table, content_types="image/png")["bytes"].tolist() == [b"01", None, None]
    assert materialize(table, content_types=["text/plain"])["bytes"].tolist() == [None, None, b"ex"]


def test_allow_limits_the_paths(table):
    result = materialize(table[:3], allow=[table["path"][2]])
    assert result["bytes"].tolist() == [None, None, b"ex"]
    assert f"allow=['{table['path'][0].rpartition('/')[0]}']" in result["error"][0]


def test_a_real_tar_anywhere(site, data):
    path = data / "tar/mpdata.tar"
    members = members_of(path)
    table = pd.DataFrame({"path": site.put("a.tar", path.read_bytes()), "member": list(members)})
    assert materialize(table, storage_options=site.options)["bytes"].tolist() == [*members.values()]


def test_an_empty_table_and_wrong_tables(table):
    assert list(materialize(table[:0]).columns[-2:]) == ["bytes", "error"]
    with pytest.raises(KeyError, match="needs a column 'path'"):
        materialize(table.drop(columns="path"))
    with pytest.raises(KeyError, match="needs a column 'content_type'"):
        materialize(table, content_types="image/png")
    with pytest.raises(TypeError, match="pandas or Arrow"):
        materialize({"path": []})


def test_a_signed_url_is_read_and_its_signature_stays_out_of_errors(web, http):
    paths = [web.put("a", b"a") + "?sig=hunter2", f"{web.url}/gone?sig=hunter2"]
    result = materialize(pd.DataFrame({"path": paths}))
    assert result["bytes"].tolist() == [b"a", None]
    assert "gone" in result["error"][1] and "hunter2" not in result["error"][1]
    assert all(path.endswith("?sig=hunter2") for _, path, _ in http.requests)


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_a_column_of_sizes_named_bytes_does_not_pass_for_the_data(local, make):
    path = [local.put("a", b"abc")]
    sizes, gaps = make({"path": path, "bytes": [3]}), make({"path": path, "bytes": [np.nan]})
    with pytest.raises(TypeError, match="column 'bytes' holds something else"):
        materialize(sizes)
    for filled in (materialize(sizes, overwrite=True), materialize(gaps)):
        assert pa.table(filled)["bytes"].to_pylist() == [b"abc"]
    with pytest.raises(TypeError, match="not Series"):
        materialize(pd.Series(path))
