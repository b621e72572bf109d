"""Stands between a client and an HTTP server on loopback, to count, delay and refuse requests."""

import asyncio
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
_UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_CHUNK_BYTES = 2**20


class Relay:
    """
    Attributes:
        delay: Seconds that are added to each request.
        refusals: How many of the next requests get a 503.
        answered_bytes: All that the server has sent, with its headers.
    """

    def __init__(self, server_port: int):
        self._server_port, self.port = server_port, 0
        self.delay, self.refusals, self.answered_bytes = 0.0, 0.0, 0
        self.requests: list[tuple[str, str]] = []

    async def connect(self, client: asyncio.StreamReader, back: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            server, forth = await asyncio.open_connection(
                "127.0.0.1", self._server_port, limit=_CHUNK_BYTES
            )
            ways = self._ask(client, forth, back), self._answer(server, back)
            tasks = list(map(asyncio.create_task, ways))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            forth.close()
        back.close()

    async def _ask(
        self, client: asyncio.StreamReader, forth: asyncio.StreamWriter, back: asyncio.StreamWriter
    ) -> None:
        while data := await client.read(_CHUNK_BYTES):
            if request := _REQUEST.match(data):
                self.requests.append((request[1].decode(), request[2].decode()))
                if self.refusals > 0:
                    self.refusals -= 1
                    back.write(_UNAVAILABLE)
                    return
                await asyncio.sleep(self.delay)
            forth.write(data)
            await forth.drain()

    async def _answer(self, server: asyncio.StreamReader, back: asyncio.StreamWriter) -> None:
        while data := await server.read(_CHUNK_BYTES):
            self.answered_bytes += len(data)
            back.write(data)
            await back.drain()


@contextmanager
def relaying(server_port: int) -> Iterator[Relay]:
    relay, is_ready, is_over = Relay(server_port), threading.Event(), threading.Event()

    async def serve() -> None:
        listener = await asyncio.start_server(relay.connect, "127.0.0.1", 0, backlog=512)
        relay.port = listener.sockets[0].getsockname()[1]
        is_ready.set()
        await asyncio.to_thread(is_over.wait)
        listener.close()

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    is_ready.wait()
    try:
        yield relay
    finally:
        is_over.set()
