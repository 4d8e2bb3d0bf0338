"""How long the server waits for a client, and which one it drops when there are too many."""

import asyncio
import os
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# A load balancer drops an idle connection after 60 seconds, and answers 502 if the server has done so first.
IDLE_SECONDS = 75
CLIENT_SECONDS, PARTING_SECONDS = 30, 5
MOST_UNSENT_BYTES = 64_000_000
_MOST_HEAD_BYTES, _MOST_PIPELINED, _MOST_CONNECTIONS = 2**16, 16, 4096


def most_connections() -> int:
    """Leave half of the process's files for new connections, so that one can always be accepted."""
    files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return min(_MOST_CONNECTIONS, files // 2) if files > 0 else _MOST_CONNECTIONS


class Connection(HttpToolsProtocol):
    """uvicorn's connection, with a deadline whenever the next step is the client's.

    uvicorn itself times only the silence after an answer, and waits for ever on a client that does not read.
    """

    _timer: asyncio.TimerHandle | None = None
    _is_parting = False
    _waiting_since = 0.0
    # The bytes of a request's head so far, or None once that is complete.
    _head_bytes: int | None = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._allow(CLIENT_SECONDS)
        if len(self.connections) > most_connections():
            min(self._waiting(), key=lambda each: each._waiting_since).drop()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > _MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {_MOST_HEAD_BYTES:,} bytes. Send the text in the body.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._allow(CLIENT_SECONDS)

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            self.drop()
            return
        self._head_bytes = None
        super().on_headers_complete()
        # The application gives up on a body first, and says why.
        self._allow(CLIENT_SECONDS + PARTING_SECONDS)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._allow(CLIENT_SECONDS if self.flow.write_paused else IDLE_SECONDS)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._allow(CLIENT_SECONDS)
        unread = [each for each in self._waiting() if each is not self and each.flow.write_paused]
        unread.sort(key=lambda each: -each._waiting_since)
        unsent = self.transport.get_write_buffer_size()
        for each in unread:
            if (unsent := unsent + each.transport.get_write_buffer_size()) > MOST_UNSENT_BYTES:
                each.drop()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._allow(IDLE_SECONDS)

    def shutdown(self) -> None:
        self._is_parting = True
        super().shutdown()
        self._allow(PARTING_SECONDS)

    def drop(self) -> None:
        """Close at once, since a plain close would wait until the client has read everything."""
        self.connections.discard(self)
        self.transport.abort()

    @property
    def _awaits_client(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body or self.flow.write_paused

    def _waiting(self) -> list["Connection"]:
        return [each for each in self.connections if isinstance(each, Connection) and each._awaits_client]

    def _allow(self, seconds: float) -> None:
        """If the server is still at work when the time is up, its answer sets a new deadline."""
        if self._timer:
            self._timer.cancel()
        self._waiting_since, seconds = time.monotonic(), PARTING_SECONDS if self._is_parting else seconds
        self._timer = self.loop.call_later(seconds, lambda: self.drop() if self._awaits_client else None)
