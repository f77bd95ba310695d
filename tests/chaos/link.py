"""A network link to PostgreSQL that can fail: a TCP proxy on loopback."""

import asyncio
from urllib.parse import urlsplit

_COMMIT = b"Q\0\0\0\x0cCOMMIT;\0"  # as asyncpg sends it


class Link:
    def __init__(self, database_url):
        self.commit_replies_to_lose = 0
        self.delay = 0  # seconds, on the way to the server
        self.is_dark = False  # whether new connections are silent too
        self.ends = set()
        self.target = urlsplit(database_url)

    async def open(self):
        """Return the URL that leads through this link."""
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _ClientEnd(self), "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        login = self.target.netloc.rpartition("@")[0]
        return self.target._replace(netloc=f"{login}@127.0.0.1:{port}").geturl()

    def silence(self):
        """Today's connections never carry another byte, and neither side hears of a close."""
        for end in self.ends:
            end.is_silent = True

    def close(self):
        self._server.close()
        for end in list(self.ends):
            end.transport.abort()


class _End(asyncio.Protocol):
    def __init__(self, link, other=None):
        self.link = link
        self.other = other
        self.is_silent = link.is_dark
        self.is_doomed = False

    def connection_made(self, transport):
        self.transport = transport
        self.link.ends.add(self)

    def data_received(self, data):
        if self.is_doomed:
            self.transport.abort()
        elif not self.is_silent and not self.other.transport.is_closing():
            self.other.transport.write(data)

    def connection_lost(self, error):
        self.link.ends.discard(self)
        if self.other and not self.is_silent:
            self.other.transport.close()


class _ClientEnd(_End):
    def connection_made(self, transport):
        super().connection_made(transport)
        self._waiting = b""
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        loop, target = asyncio.get_running_loop(), self.link.target
        try:
            _, self.other = await loop.create_connection(
                lambda: _End(self.link, self), target.hostname, target.port
            )
        except OSError:
            self.transport.abort()
        else:
            self._pass_on()
            if self.transport.is_closing():
                self.other.transport.close()

    def data_received(self, data):
        self._waiting += data
        if self.link.delay:
            asyncio.get_running_loop().call_later(self.link.delay, self._pass_on)
        else:
            self._pass_on()

    def _pass_on(self):
        if not self.other:
            return
        data, self._waiting = self._waiting, b""
        if self.link.commit_replies_to_lose and data == _COMMIT and not self.is_silent:
            self.link.commit_replies_to_lose -= 1
            self.other.is_doomed = True
        super().data_received(data)
