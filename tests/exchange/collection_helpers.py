import io
import tarfile

import zagged


def imported(repo, source, path="", **options):
    with repo.transaction("Import") as tx:
        report = zagged.ingest(source, tx, path, **options)
    return repo.snapshot().dataset(path), report


def pack(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def plain(value):
    """A sample as values that `==` compares, NaN and NaT included."""
    if isinstance(value, zagged.Samples):
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        return str(value.dtype), value.shape, repr(value.tolist())
    return value


def content(ds):
    return {
        name: (t.kind, t.dims, t.class_names, dict(t.attrs), [plain(sample) for sample in t])
        for name, t in ds.tensors.items()
    }
