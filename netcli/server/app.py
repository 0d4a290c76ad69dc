"""The HTTP transport, on Starlette and uvicorn: routes, the request queue and its limits.

This needs the `serve` extra.
"""

import asyncio
import io
import ipaddress
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from netcli.api.pipeline import PredictOptions, json_line
from netcli.data.source import ReadOptions
from netcli.errors import NetcliError, counted, quoted
from netcli.notices import listening
from netcli.progress import cancelled_by, raise_if_cancelled
from netcli.server.handler import RequestHandler
from netcli.system import machine

MAX_BODY_BYTES, _MAX_REPLY_BYTES = 16 << 20, 256 << 20
# The queue: requests that are being received, waiting, being computed or being sent.
_MAX_REQUESTS, _MAX_QUEUED_BODY_BYTES, _MAX_QUEUED_REPLY_BYTES = 512, 128 << 20, 512 << 20
_SMALL_BYTES = 64 << 10  # A body or a reply up to this size is never refused for want of room.
_LARGE_BODY_BYTES = 1 << 20  # Parsed, a body can take 60 times its size, so larger ones take turns.
_MOST_THREADS = 8
_TRANSFER_SECONDS, _SHUTDOWN_SECONDS = 60, 20
_PATIENCE_SECONDS = 0.05  # Watching for a disconnect costs a task, which quick requests are spared.
_OPTIONS = {"as", "strict", "verbatim", *PredictOptions._fields, *ReadOptions._fields}
_NOTICES_HEADER, _MOST_NOTICE_BYTES = "Netcli-Notices", 3000  # Proxies refuse long headers.


def listen(host: str, port: int) -> socket.socket:
    """Open the listening socket, or raise an error that names the flags to change."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        message = f"cannot listen on {quoted(host)}, port {port}: {cause}."
        raise NetcliError(f"{message} Choose another --host or --port.") from error
    # Or else a reply's body would wait until its headers were acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server:
    """Serves /predict, /info and /health. On a stop signal it finishes current requests."""

    def __init__(self, handler: RequestHandler, listener: socket.socket, host: str) -> None:
        self._handler, self._listener = handler, listener
        self._endpoint = _PredictEndpoint(handler)
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.is_local = _is_loopback(address)
        routes = [
            Route("/predict", self._endpoint, methods=["POST"]),
            Route("/info", self._info),
            Route("/health", self._health),
        ]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _refusal})
        config = uvicorn.Config(
            _LocalOnly(app, host) if self.is_local else app,
            lifespan="off",
            http=_Connection,
            ws="none",
            log_level="error",  # It would warn of each `Upgrade: h2c`, which may be ignored.
            access_log=False,
            proxy_headers=False,
        )
        self._server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has finished, which would kill the process.
        for number in set(machine.stop_signals()) - {signal.SIGINT}:
            signal.signal(number, self._server.handle_exit)

    def run(self) -> None:
        """Serve requests until a stop signal."""
        status = 0
        try:
            self._server.run([self._listener])
        except BaseException as error:
            status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
            raise
        finally:
            if status != 1 and self._endpoint.is_computing:
                # Python would wait for a thread that is in the middle of one long example.
                sys.stderr.flush()
                os._exit(status)

    async def _info(self, request: Request) -> Response:
        return _json(self._handler.model.summary())

    async def _health(self, request: Request) -> Response:
        return _json({"status": "ok"})


@dataclass(eq=False)
class _Job:
    """One request in the queue: its memory use, its future, and whether its client has left."""

    body: bytearray = field(default_factory=bytearray)
    body_bytes: int = 0  # As declared, or else as received so far.
    reply_bytes: int = 0
    work: Future[Response] | None = None
    is_abandoned: threading.Event = field(default_factory=threading.Event)


class _PredictEndpoint:
    """The endpoint /predict: a bounded queue in front of a thread pool."""

    def __init__(self, handler: RequestHandler) -> None:
        self._handler, self._jobs = handler, set[_Job]()
        self._threads = ThreadPoolExecutor(min(2 * machine.cores(), _MOST_THREADS))
        self._thread_for_large = ThreadPoolExecutor(1)

    @property
    def is_computing(self) -> bool:
        return bool(self._jobs)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        _require_plain(request)
        with self._queued() as job, suppress(ClientDisconnect):
            await self._receive_body(request, job)
            content_type = request.headers.get("content-type", "")
            if self._handler.is_quick(job.body, content_type):  # A thread would add a third.
                response = self._response(job, content_type)
            else:
                is_large = job.body_bytes > _LARGE_BODY_BYTES
                threads = self._thread_for_large if is_large else self._threads
                job.work = threads.submit(self._response, job, content_type)
                response = await _unless_disconnected(job.work, receive)
            if len(response.body) <= _SMALL_BYTES or response.status_code != 200:
                await response(scope, receive, send)
                return
            # The last message waits until the others have gone out, so the job counts until then.
            await send(
                {"type": "http.response.start", "status": 200, "headers": response.raw_headers}
            )
            await send({"type": "http.response.body", "body": response.body, "more_body": True})
            await send({"type": "http.response.body"})

    @contextmanager
    def _queued(self) -> Iterator[_Job]:
        """Hold a place in the queue until the request's work has really ended."""
        if len(self._jobs) >= _MAX_REQUESTS:
            raise _busy(f"{_MAX_REQUESTS} requests")
        self._jobs.add(job := _Job())
        try:
            yield job
        finally:
            if job.work is None or job.work.done():
                self._jobs.remove(job)
            else:
                job.is_abandoned.set()
                job.work.cancel()
                job.work.add_done_callback(lambda _: self._jobs.remove(job))
            job.body = bytearray()  # A cancelled job stays in its executor's queue until its turn.

    async def _receive_body(self, request: Request, job: _Job) -> None:
        self._make_room_for_body(job, int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                async for chunk in request.stream():
                    job.body += chunk
                    if len(job.body) > job.body_bytes:
                        self._make_room_for_body(job, len(job.body))
        except TimeoutError:
            message = f"the body did not all come within {_TRANSFER_SECONDS} seconds."
            raise HTTPException(408, f"{message} Send it again.") from None

    def _make_room_for_body(self, job: _Job, size: int) -> None:
        """Reserve queue memory for a body, or refuse the request."""
        _require_at_most(MAX_BODY_BYTES, size, "body")
        job.body_bytes = size
        jobs = self._jobs.copy() if size > _SMALL_BYTES else ()
        if sum(other.body_bytes for other in jobs) > _MAX_QUEUED_BODY_BYTES:
            raise _busy(f"{_MAX_QUEUED_BODY_BYTES >> 20} MB of requests")

    def _make_room_for_reply(self, job: _Job, size: int) -> None:
        """Reserve queue memory for a reply, or refuse the request."""
        _require_at_most(_MAX_REPLY_BYTES, size, "reply")
        job.reply_bytes = size
        jobs = self._jobs.copy() if size > _SMALL_BYTES else ()
        if sum(other.reply_bytes for other in jobs) > _MAX_QUEUED_REPLY_BYTES:
            raise _busy(f"{_MAX_QUEUED_REPLY_BYTES >> 20} MB of replies")

    def _response(self, job: _Job, content_type: str) -> Response:
        """Compute the whole response, turning bad input and exceeded limits into errors."""
        written, notices = io.BytesIO(), list[str]()
        try:
            with cancelled_by(job.is_abandoned), listening(notices.append):
                media_type, pieces = self._handler(bytes(job.body), content_type)
                with closing(pieces):  # Within the contexts that it began in.
                    for piece in pieces:
                        raise_if_cancelled()
                        self._make_room_for_reply(job, job.reply_bytes + len(piece))
                        written.write(piece)
        except NetcliError as error:
            return _json({"error": str(error)}, 400)
        except MemoryError:
            return _json({"error": "out of memory. Send fewer rows at a time."}, 503)
        except HTTPException as error:
            return _error_response(error)
        headers = {_NOTICES_HEADER: _notices_header(notices)} if notices else None
        return Response(written.getvalue(), headers=headers, media_type=media_type)


async def _unless_disconnected(work: Future[Response], receive: Receive) -> Response:
    """Wait for `work`, or raise `ClientDisconnect` if the client leaves first."""
    loop, watcher = asyncio.get_running_loop(), list[asyncio.Future[object]]()
    is_over = asyncio.Event()

    def watch() -> None:
        watcher.append(asyncio.ensure_future(receive()))
        watcher[0].add_done_callback(lambda _: is_over.set())

    timer = loop.call_later(_PATIENCE_SECONDS, watch)
    work.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(is_over.set))
    try:
        await is_over.wait()
    finally:
        timer.cancel()
        for task in watcher:
            task.cancel()
    if not work.done():
        raise ClientDisconnect
    return work.result()


class _Connection(H11Protocol):
    """An HTTP/1.1 connection with write timeouts.

    It uses h11, since uvicorn's other parser loses the body after `Upgrade: h2c`.
    """

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(cast(asyncio.Transport, transport))
        self.transport.set_write_buffer_limits(0)  # So that any unsent byte pauses writing.

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadline = self.loop.call_later(_TRANSFER_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._deadline:
            self._deadline.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(_SHUTDOWN_SECONDS, self.transport.abort)


class _LocalOnly:
    """Middleware that refuses requests for other hosts, to guard against DNS rebinding."""

    def __init__(self, app: ASGIApp, host: str) -> None:
        self._app, self._names = app, {"localhost", host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host, app = dict(scope["headers"]).get(b"host", b"").decode("latin-1"), self._app
        if not self._is_local(host):
            message = f"this server answers to localhost, and not to the Host {quoted(host)}."
            app = _json({"error": f"{message} To serve others, start it with --host."}, 400)
        await app(scope, receive, send)

    def _is_local(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or _is_loopback(name)
        return False


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _require_plain(request: Request) -> None:
    """Refuse what would otherwise go unheeded: an option in the URL, or a compressed body."""
    for key in request.query_params if request.scope["query_string"] else ():
        if key.replace("-", "_") in _OPTIONS:
            message = f"a request takes no options. Give --{key.replace('_', '-')} to netcli serve."
            raise HTTPException(400, message)
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise HTTPException(415, "a compressed body is not unpacked. Send it as it is.")


def _require_at_most(limit: int, size: int, what: str) -> None:
    if size > limit:
        message = f"a {what} can be at most {limit >> 20} MB. Send fewer rows at a time."
        raise HTTPException(413, message)


def _busy(limit: str) -> HTTPException:
    message = f"the queue is full: it holds at most {limit}. Send this again later."
    return HTTPException(503, message, {"Retry-After": "1"})


def _notices_header(notices: list[str]) -> str:
    """Encode as many notices as fit in a response header, as an ASCII JSON list."""
    count = len(notices)
    while count and len(json.dumps(notices[:count])) > _MOST_NOTICE_BYTES:
        count -= 1
    rest = [f"and {counted(len(notices) - count, 'more notice')}."] * (count < len(notices))
    return json.dumps([*notices[:count], *rest])


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _error_response(error)


def _error_response(error: HTTPException) -> Response:
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _json(value: object, status: int = 200) -> Response:
    return Response(json_line(value), status, media_type="application/json")
