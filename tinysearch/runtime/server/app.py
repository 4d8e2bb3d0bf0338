"""The HTTP application: routes, the key, the limits and the metrics."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import prometheus_client as prometheus
from pydantic import SecretStr
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..errors import InputError
from ..model import Model, TooLongError
from ..session import usable_cores
from .connections import CLIENT_SECONDS
from .endpoints import Endpoints
from .requests import RequestError, read_json

_PATIENCE_SECONDS = 0.5
# The bodies in hand may together be this many times --max-body.
_FULL_BODIES = 32
# Waking another thread takes a large part of a request this brief, so one that is alone runs where it is.
_BRIEF_SECONDS, _BRIEF_BYTES = 0.02, 4096
_MOST_DRAINED = 10**8
_BUCKETS = tuple(0.0005 * 2**power for power in range(16))
_ERROR_TYPES = {424: "Backend", 429: "Overloaded"}


@dataclass(frozen=True)
class ServerConfig:
    host: str
    port: int
    api_key: SecretStr | None
    max_body: int
    max_queue: int
    max_rows: int
    allow_no_key: bool = False
    allow_origin: Sequence[str] = ()


class Server:
    """`app` is an ASGI application. The model runs in threads, so that a full queue is still refused at once."""

    def __init__(self, model: Model, config: ServerConfig) -> None:
        self._config, self._endpoints = config, Endpoints(model, config.max_rows)
        self._workers = max(1, usable_cores() // model.folder.threads)
        self._pool = ThreadPoolExecutor(self._workers)
        self._in_hand = self._bytes_in_hand = self.answered = 0
        self._seconds_a_byte = math.inf
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._statuses = prometheus.Counter("tinysearch_requests", "Requests.", ["path", "status"], registry=registry)
        self._seconds = prometheus.Histogram(
            "tinysearch_request_seconds", "Time to an answer.", ["path"], registry=registry, buckets=_BUCKETS
        )
        prometheus.Gauge("tinysearch_queue_size", "Requests in hand.", registry=registry).set_function(
            lambda: self._in_hand
        )
        posts = {
            "/predict": self._endpoints.predict,
            "/embed": self._endpoints.embed,
            "/rerank": self._endpoints.rerank,
            "/similarity": self._endpoints.similarity,
            "/tokenize": self._endpoints.tokenize,
            **dict.fromkeys(("/v1/embeddings", "/embeddings"), self._endpoints.openai_embeddings),
            **dict.fromkeys(("/", "/invocations"), self._endpoints.root),
        }
        routes = [Route(path, self._posted(path, answer), methods=["POST"]) for path, answer in posts.items()]
        routes += [Route(path, self._health) for path in ("/health", "/ping", "/")]
        routes += [Route(path, self._info) for path in ("/info", "/v1/models", "/models")]
        routes.append(Route("/metrics", self._metrics))
        # Browsers send an origin with no slash at its end.
        origins = [each.rstrip("/") for each in config.allow_origin]
        sharing = Middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"], allow_headers=["*"])
        self.app = Starlette(
            routes=routes, middleware=[sharing] if origins else [], exception_handlers={HTTPException: _no_route}
        )

    def _posted(self, path: str, answer: Callable[[Any], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            started = time.perf_counter()
            try:
                response = Response(await self._answer(request, answer), media_type="application/json")
                self.answered += 1
                self._seconds.labels(path).observe(time.perf_counter() - started)
            except InputError as error:
                status = 413 if isinstance(error, TooLongError) else 422
                response = _refusal(path, error.status if isinstance(error, RequestError) else status, str(error))
            self._statuses.labels(path, response.status_code).inc()
            return response

        return handle

    async def _answer(self, request: Request, answer: Callable[[Any], Any]) -> bytes:
        self._require_key(request)
        if self._in_hand >= self._config.max_queue:
            raise RequestError(429, f"{self._in_hand} requests are in hand, which is the limit. Try again shortly.")
        self._in_hand, body = self._in_hand + 1, bytearray()
        try:
            await self._read_body(request, body)
            is_brief = len(body) < _BRIEF_BYTES and len(body) * self._seconds_a_byte < _BRIEF_SECONDS
            if is_brief and await self._is_alone():
                return self._written(answer, body)
            work = asyncio.wrap_future(queued := self._pool.submit(self._written, answer, body))
            # Work that still waits is dropped once its client has gone, or clients that retry would jam the queue.
            while not (await asyncio.wait([work], timeout=_PATIENCE_SECONDS))[0]:
                if await request.is_disconnected() and queued.cancel():
                    raise RequestError(408, "The client left before its turn.")
            return work.result()
        finally:
            self._in_hand -= 1
            self._bytes_in_hand -= len(body)

    async def _is_alone(self) -> bool:
        """Requests that arrived with this one get their turn to be counted."""
        await asyncio.sleep(0)
        return self._in_hand == 1

    def _written(self, answer: Callable[[Any], Any], body: bytearray) -> bytes:
        started = time.perf_counter()
        written = to_json(answer(read_json(bytes(body))), inf_nan_mode="null")
        self._seconds_a_byte = (time.perf_counter() - started) / len(body)
        return written

    async def _read_body(self, request: Request, body: bytearray) -> None:
        size, limit = 0, self._config.max_body
        try:
            async with asyncio.timeout(CLIENT_SECONDS):
                async for chunk in request.stream():
                    # Some clients read no answer until they have sent everything.
                    if (size := size + len(chunk)) > limit + _MOST_DRAINED:
                        break
                    has_room = size < _BRIEF_BYTES or self._bytes_in_hand < _FULL_BODIES * limit
                    if has_room and len(body) + len(chunk) == size <= limit:
                        body += chunk
                        self._bytes_in_hand += len(chunk)
        except (TimeoutError, ClientDisconnect):
            message = f"The body did not arrive within {CLIENT_SECONDS} seconds. Send it again."
            raise RequestError(408, message) from None
        if size > limit:
            raise RequestError(413, f"The body is over {limit:,} bytes, which is the limit. Send less at a time.")
        if size > len(body):
            raise RequestError(429, "Too many large requests are in hand. Try again shortly.")

    def _require_key(self, request: Request) -> None:
        if key := self._config.api_key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.encode("latin-1"), key.get_secret_value().encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise RequestError(401, "The key is missing or wrong. Send it as `Authorization: Bearer KEY`.")

    async def _info(self, request: Request) -> Response:
        try:
            self._require_key(request)
        except RequestError as error:
            return _refusal(request.url.path, error.status, str(error))
        if request.url.path.endswith("/models"):
            return JSONResponse(self._endpoints.models())
        limits = {"max_concurrent_requests": self._config.max_queue, "tokenization_workers": self._workers}
        return JSONResponse(self._endpoints.info() | limits)

    async def _health(self, _: Request) -> Response:
        return Response()

    async def _metrics(self, _: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)


def _refusal(path: str, status: int, message: str) -> Response:
    kind = _ERROR_TYPES.get(status, "Validation")
    as_openai = {"error": {"message": message, "type": kind, "code": status}}
    headers = {429: {"Retry-After": "1"}, 408: {"Connection": "close"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    is_openai = path.startswith(("/v1", "/embeddings", "/models"))
    content = as_openai if is_openai else {"error": message, "error_type": kind}
    return JSONResponse(content, status, headers)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cure = "POST to /predict, /embed, /rerank, /similarity, /tokenize or /v1/embeddings, or GET /info or /health."
    if request.method == "OPTIONS":
        cure = "To let a web page call this server, start it with --allow-origin and that page's origin."
    return _refusal(request.url.path, error.status_code, f"{error.detail}. {cure}")
