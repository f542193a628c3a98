"""A TCP relay on loopback: a load balancer, and a network that can fail."""

import asyncio
import random
import socket
import struct
import threading
import time
from pathlib import Path

COMMIT = b"Q\0\0\0\x0bCOMMIT\0"


def _reset(writer):
    if not writer.is_closing():
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.transport.abort()


def _seconds_to_probe(writer):
    """When the other end next sends a TCP keep-alive, by the kernel's table. None if it sends none."""
    ends = [f"0100007F:{writer.get_extra_info(end)[1]:04X}" for end in ("peername", "sockname")]
    for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()):
        if row[1:3] == ends and row[5].startswith("02:"):
            return int(row[5][3:], 16) / 100
    return None


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.used = time.monotonic()
        self.forgotten = self.doomed = False

    def reset(self):
        _reset(self.client)
        _reset(self.server)


class Relay:
    """Passes each connection to the next of `ports` that takes it, and notes if a `secret` goes by."""

    def __init__(self, *ports, secrets=()):
        self._ports, self._secrets = list(ports), secrets
        self._links = set()
        self.leaked = False
        #: None, or ("saved" | "lost", odds): end a connection after, or instead of, PostgreSQL's COMMIT.
        self.failing_commits = None
        self.commits_failed = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._listener = self._do(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._do(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _close(self):
        self._listener.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def cut(self):
        """Reset every connection at both ends. Returns how many."""

        async def cut():
            links = list(self._links)
            for link in links:
                link.reset()
            return len(links)

        return self._do(cut())

    def forget(self, idle):
        """Drop idle connections as a NAT does: an end learns of it when it next sends. Returns how many."""

        async def forget():
            since = time.monotonic() - idle
            links = [link for link in self._links if link.used < since and not link.forgotten]
            for link in links:
                link.forgotten = True
                for end in (link.client, link.server):
                    if (delay := _seconds_to_probe(end)) is not None:
                        self._loop.call_later(delay, _reset, end)
            return len(links)

        return self._do(forget())

    async def _connect(self):
        self._ports.append(self._ports.pop(0))
        for port in list(self._ports):
            try:
                return await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                continue
        return None

    async def _serve(self, from_client, client):
        if (upstream := await self._connect()) is None:
            return _reset(client)
        from_server, server = upstream
        link = _Link(client, server)
        self._links.add(link)
        try:
            await asyncio.gather(
                self._pump(link, from_client, client, server), self._pump(link, from_server, server, client)
            )
        except asyncio.CancelledError:
            link.reset()
        self._links.discard(link)
        return None

    async def _pump(self, link, reader, source, sink):
        try:
            while data := await reader.read(2**16):
                if link.forgotten:
                    return _reset(source)
                if link.doomed or self._loses_commit(link, data):
                    return link.reset()
                self.leaked |= any(secret in data for secret in self._secrets)
                link.used = time.monotonic()
                sink.write(data)
                await sink.drain()
        except OSError:
            pass
        source.close()
        return None if link.forgotten else sink.close()

    def _loses_commit(self, link, data):
        how, odds = self.failing_commits or ("", 0)
        if data != COMMIT or random.random() >= odds:
            return False
        self.commits_failed += 1
        link.doomed = True  # The next bytes on this link are the server's answer.
        return how == "lost"
