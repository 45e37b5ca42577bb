"""An HTTP proxy before a loopback server, which counts requests and can delay or spoil them."""

import asyncio
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

HOST = "127.0.0.1"


class Request(NamedTuple):
    method: str
    path: str
    range: tuple[int, int] | None  # start and stop


class Proxy:
    """Runs on a thread of this process; point the client at `endpoint`.

    `requests` lists what passed and `received` counts the answers' bytes. Each request waits
    `latency` seconds. `fault(request)` may return "refuse", for a 503 in the server's place, or
    "drop", to let the server act and then hang up without its answer.
    """

    def __init__(self, port, latency=0.0):
        self.target = port
        self.latency = latency
        self.fault = lambda request: None
        self.reset()

    def reset(self):
        self.requests = []
        self.received = 0

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(started),), daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    async def _run(self, started):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, HOST, 0, backlog=1024, limit=1 << 20)
        self.endpoint = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
        started.set()
        await self._done.wait()
        server.close()

    async def _serve(self, questions, client):
        ended = suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with ended, _closing(client):
            status = 412
            while status == 412:  # after that answer, MinIO hangs up without a word
                answers, server = await asyncio.open_connection(HOST, self.target, limit=1 << 20)
                with _closing(server):
                    status = 200
                    while status not in (None, 412):
                        status = await self._exchange(questions, client, answers, server)

    async def _exchange(self, questions, client, answers, server):
        """Pass on one request. Returns its answer's status, or None to hang up."""
        head = await questions.readuntil(b"\r\n\r\n")
        body = await questions.readexactly(_length(head))
        wanted = re.search(rb"(?i)\nrange: bytes=(\d+)-(\d+)", head)
        method, path, _ = head.decode().split(" ", 2)
        request = Request(method, path, wanted and (int(wanted[1]), int(wanted[2]) + 1))
        self.requests.append(request)
        fault = self.fault(request)
        if self.latency:
            await asyncio.sleep(self.latency)
        if fault == "refuse":
            client.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
            return 503
        server.write(head + body)
        head = await answers.readuntil(b"\r\n\r\n")
        if fault == "drop":
            return None
        client.write(head)
        if b"transfer-encoding: chunked" in head.lower():
            size = None
            while size != 0:
                line = await answers.readline()
                size = int(line, 16)
                client.write(line)
                await self._pass(answers, client, size + 2)
        elif method != "HEAD":
            await self._pass(answers, client, _length(head))
        return None if b"connection: close" in head.lower() else int(head.split()[1])

    async def _pass(self, answers, client, size):
        while size:
            data = await answers.read(size)
            if not data:
                raise ConnectionResetError
            size -= len(data)
            self.received += len(data)
            client.write(data)
            await client.drain()


def _length(head):
    found = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
    return int(found[1]) if found else 0


@contextmanager
def _closing(writer):
    try:
        yield
    finally:
        writer.close()


@contextmanager
def delayed(port, latency):
    """The endpoint of a proxy in another process, which so takes no turns at a benchmark's GIL."""
    command = [sys.executable, "-P", __file__, str(port), str(latency)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.kill()


if __name__ == "__main__":
    with Proxy(int(sys.argv[1]), float(sys.argv[2])) as proxy:
        print(proxy.endpoint, flush=True)
        sys.stdin.read()
