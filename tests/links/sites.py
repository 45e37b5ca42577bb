"""Places that hold outside files, filled without zagged's help."""

import io
import secrets
import tarfile

import fsspec
import pytest

from zagged.links import Link, LinkReader


class Site:
    def __init__(self, url, store, options=None):
        self.url, self._store, self.options = url, store, options or {}
        self.access = {"allow_links": [url], "credentials": {"site": self.options}}

    def put(self, name, data):
        self._store(name, data)
        return f"{self.url}/{name}"

    def link(self, name, *arguments, **fields):
        return Link(f"{self.url}/{name}", *arguments, **fields, credentials="site")

    def reader(self):
        return LinkReader(*self.access.values())


def folder_site(folder, url=None):
    def store(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

    folder.mkdir(exist_ok=True)
    return Site(url or str(folder), store)


def minio_site(minio, endpoint=None):
    obstore = pytest.importorskip("obstore")
    url, options = minio.location(endpoint)
    bucket = obstore.store.S3Store.from_url(
        url,
        endpoint=minio.endpoint,
        access_key_id=minio.key,
        secret_access_key=minio.secret,
        region="us-east-1",
        client_options={"allow_http": True},
    )
    return Site(url, bucket.put, options)


def make_site(request, kind):
    if kind == "local":
        return folder_site(request.getfixturevalue("tmp_path") / "outside")
    if kind == "minio":
        return minio_site(request.getfixturevalue("minio"))
    if kind == "fsspec":
        url = f"memory://{secrets.token_hex(4)}"
        return Site(url, lambda name, data: fsspec.filesystem("memory").pipe(f"{url}/{name}", data))
    http = request.getfixturevalue("http")
    http.ranges = kind == "http"
    return folder_site(http.folder / "outside", f"{http.url}/outside")


def tar_of(members, mode="w"):
    """Members are pairs of a name and bytes, or a `TarInfo` without content."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for member in members.items() if isinstance(members, dict) else members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size = len(member[1])
            archive.addfile(info, io.BytesIO(member[1]))
    return packed.getvalue()


def members_of(tar):
    """What `tarfile` reads from a path or from bytes."""
    data = tar if isinstance(tar, bytes) else tar.read_bytes()
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {info.name: archive.extractfile(info).read() for info in archive if info.isfile()}


def real_tars(data):
    found = sorted([*data.glob("tar/**/*.tar"), *data.glob("tar/*.tgz")])
    assert len(found) == 5
    return found
