"""Connects Ray's head to Redis without telling Ray the password.

Ray takes the password only as an argument, and every user of the host can list arguments. So Ray
connects with no password to this proxy, which logs in to Redis for it. The proxy listens on
loopback, and serves only processes that descend from this one.
"""

import asyncio
import logging
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

import psutil

from ...core.errors import RefusedError
from .secrets import redis_password

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 60
_ATTEMPT_SECONDS = 2
_RETRY_SECONDS = 0.25

_log = logging.getLogger(__name__)


def start_redis_proxy(redis_address: str) -> str:
    """Serve until this process ends, and return the address that Ray is to use for Redis."""
    proxy = _Proxy(*_host_and_port(redis_address))
    listener = socket.create_server((_LOOPBACK, 0))
    address = f"{_LOOPBACK}:{listener.getsockname()[1]}"
    threading.Thread(target=asyncio.run, args=(proxy.serve(listener),), daemon=True).start()
    return address


class _Proxy:
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port

    async def serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._forward, sock=listener)
        await server.serve_forever()

    async def _forward(self, from_ray: asyncio.StreamReader, to_ray: asyncio.StreamWriter) -> None:
        with closing(to_ray):
            if not await asyncio.to_thread(_is_from_a_descendant, to_ray):
                return
            try:
                from_redis, to_redis = await self._connect()
            except (OSError, RefusedError) as error:
                _log.error("Ray cannot use Redis at %s:%s: %r", self._host, self._port, error)
                return
            await asyncio.gather(_copy(from_ray, to_redis), _copy(from_redis, to_ray))

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Wait for a Redis that is restarting. Ray would not, because its connection is open."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError):
                return await self._log_in()
            await asyncio.sleep(_RETRY_SECONDS)
        return await self._log_in()

    async def _log_in(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        password = (redis_password() or "").encode()
        async with asyncio.timeout(_ATTEMPT_SECONDS):
            reader, writer = await asyncio.open_connection(self._host, self._port)
            try:
                _enable_keepalive(writer)
                writer.write(b"*2\r\n$4\r\nAUTH\r\n$%d\r\n%b\r\n" % (len(password), password))
                if not (reply := (await reader.readline()).strip()):
                    raise ConnectionResetError("Redis closed the connection")
                if reply != b"+OK":
                    raise RefusedError(f"Redis refused the password: {reply.decode()}")
            except BaseException:
                writer.close()
                raise
        return reader, writer


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy until the reader ends. Closing the writer then ends the other direction too."""
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


def _enable_keepalive(writer: asyncio.StreamWriter) -> None:
    """Detect a Redis that vanished. Ray's own TCP keepalive reaches only the proxy."""
    connection = writer.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)


def _is_from_a_descendant(client: asyncio.StreamWriter) -> bool:
    """Say whether a descendant connected. Outside a container, other users share the loopback."""
    ends = (client.get_extra_info("peername"), client.get_extra_info("sockname"))
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any((each.laddr, each.raddr) == ends for each in process.net_connections("tcp4")):
                return True
    return False


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        url = urlsplit(address if "://" in address else f"redis://{address}")
        if url.scheme == "redis" and url.hostname and url.port:
            return url.hostname, url.port
    raise RefusedError(f"RAY_REDIS_ADDRESS should be HOST:PORT, with no TLS, but is {address!r}")
