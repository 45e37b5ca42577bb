import os
from http.server import BaseHTTPRequestHandler

import pytest

from tests.links.sites import minio_site
from tests.storage.loopback import WebServer
from zagged.errors import LinkError
from zagged.links import Link, LinkReader


def read(allow, url, **options):
    [found] = LinkReader(allow, {"it": options}).read([Link(url, credentials="it")])
    return found


def refused(found):
    return isinstance(found, LinkError) and "allowed prefix" in str(found)


@pytest.fixture
def tree(tmp_path):
    for name in ("data/in", "data2/out", "out"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def test_nothing_is_allowed_by_default_and_the_refusal_says_what_to_pass(tree):
    message = str(read([], tree / "data/in"))
    assert f"zagged.open(..., allow_links=['{tree}/data'])" in message
    assert f"--allow {tree}/data" in message


@pytest.mark.parametrize("prefix", ["{}/data", "{}/data/", "{}/data/in", "file://{}/data", "/"])
def test_a_prefix_is_a_folder_or_a_file(tree, prefix):
    assert read([prefix.format(tree)], tree / "data/in") == b"data/in"


def test_one_string_is_one_prefix_and_an_empty_one_is_refused(tree):
    assert refused(read(f"{tree}/data", tree / "out"))
    with pytest.raises(ValueError, match="empty"):
        LinkReader([""])


@pytest.mark.parametrize("path", ["data2/out", "data/../out", "data/file", "data/folder/out"])
def test_siblings_dots_and_symlinks_stay_out(tree, path):
    os.symlink(tree / "out", tree / "data/file")
    os.symlink(tree / "data2", tree / "data/folder")
    assert refused(read([tree / "data"], f"{tree}/{path}"))


def test_symlinks_within_or_to_the_prefix_are_followed(tree):
    os.symlink(tree / "data/in", tree / "data/alias")
    os.symlink(tree / "data", tree / "mount")
    assert read([tree / "mount"], tree / "mount/alias") == b"data/in"


@pytest.mark.parametrize(
    "path",
    [
        "/outside2/a",
        "/outside/../a",
        "/outside/%2e%2e/a",
        "/outside/.%2E%2Fa",
        "/outside/%252e%252e/a",
        "/outside/%252525252e%252525252e/a",
        "/outside/..\\a",
        "/outside/..;/a",
        "/outside/.\t./a",
        "/outside/..?a",
        "/a?/outside/",
    ],
)
def test_a_refused_web_link_makes_no_request(web, http, path):
    assert refused(read([web.url], http.url + path))
    assert http.requests == []


def test_a_host_is_no_prefix_of_a_longer_one(web, http):
    assert refused(read([http.url[:-1]], web.put("a", b"a")))


def test_escapes_and_queries_that_stay_inside_are_followed(web):
    web.put("a b..c", b"a")
    assert read([web.url], f"{web.url}/a%20b..c?version=2") == b"a"


def test_a_refused_link_makes_no_request_to_minio(minio, proxy):
    site = minio_site(minio, proxy.endpoint)
    site.put("data2/a", b"a")
    for name in ("data2/a", "data/../data2/a", "data/%2e%2e/data2/a"):
        assert refused(read([f"{site.url}/data"], f"{site.url}/{name}", **site.options))
    assert proxy.requests == []


class Redirecting(BaseHTTPRequestHandler):
    """Sends `/to` on to the server's `target`, and answers any other path with its header."""

    def do_GET(self):
        moved = self.path == "/to"
        body = b"" if moved else self.headers.get("X-Key", "none").encode()
        self.send_response(302 if moved else 200)
        if moved:
            self.send_header("Location", self.server.target)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def redirector():
    with WebServer(Redirecting) as server:
        yield server


def test_a_redirect_is_followed_only_under_the_prefixes(redirector, web, http):
    redirector.target = web.put("a", b"a")
    found = read([redirector.url], f"{redirector.url}/to")
    assert refused(found) and f"redirects to {web.url}/a" in str(found)
    assert http.requests == []
    assert read([redirector.url, web.url], f"{redirector.url}/to") == b"a"


def test_a_redirect_reaches_no_local_file_and_ends(redirector, tree):
    redirector.target = f"file://{tree}/out"
    assert "not on a web server" in str(read([redirector.url, tree], f"{redirector.url}/to"))
    redirector.target = "/to"
    assert "more than 5 times" in str(read([redirector.url], f"{redirector.url}/to"))


def test_credentials_do_not_follow_a_redirect_to_another_server(redirector):
    with WebServer(Redirecting) as other:
        for target, seen in (("/echo", b"key"), (f"{other.url}/echo", b"none")):
            redirector.target = target
            allow = [redirector.url, other.url]
            assert read(allow, f"{redirector.url}/to", headers={"X-Key": "key"}) == seen


def test_prefixes_may_come_from_a_generator(tree):
    assert read(tree.glob("data*"), tree / "data2/out") == b"data2/out"
    assert refused(read(tree.glob("data*"), tree / "out"))
    assert refused(read(None, tree / "out"))
    with pytest.raises(TypeError, match="a list of folders"):
        LinkReader(True)
    with pytest.raises(TypeError, match="maps names to storage options"):
        LinkReader((), "lab")
