"""A model behind HTTP, on Starlette and uvicorn. This needs the `serve` extra."""

import asyncio
import ipaddress
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from netcli import machine
from netcli.api.answers import AnswerOptions, json_line
from netcli.api.replies import Replier, Reply
from netcli.data.source import ReadOptions
from netcli.errors import NetcliError, counted, quoted

MAX_BODY_BYTES = 16 << 20
_UPLOAD_SECONDS = 60
_OPTIONS = {"as", "strict", "verbatim", *AnswerOptions._fields, *ReadOptions._fields}
_NOTICES_HEADER, _MOST_NOTICE_BYTES = "Netcli-Notices", 3000  # Proxies refuse long headers.
# Below both, handing a request to a thread costs more than it spares the others.
_SMALL_BODY_BYTES, _QUICK_SECONDS = 4096, 0.005


def listen(host: str, port: int) -> socket.socket:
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
    """Serves /predict, /info and /health. A signal to stop lets it finish the requests begun."""

    def __init__(self, replier: Replier, listener: socket.socket, host: str) -> None:
        self._replier, self._listener = replier, listener
        self._threads = ThreadPoolExecutor(2 * machine.cores())
        self._is_quick = False  # Whether the latest small request was.
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.is_local = _is_loopback(address)
        routes = [
            Route("/predict", self._predict, methods=["POST"]),
            Route("/info", self._info),
            Route("/health", self._health),
        ]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _refusal})
        config = uvicorn.Config(
            _LocalOnly(app, host) if self.is_local else app,
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
        )
        self._server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has finished, which would kill the process.
        for number in set(machine.stop_signals()) - {signal.SIGINT}:
            signal.signal(number, self._server.handle_exit)

    def run(self) -> None:
        with self._threads:
            self._server.run([self._listener])

    async def _predict(self, request: Request) -> Response:
        _require_plain(request)
        body, content_type = await _body_of(request), request.headers.get("content-type", "")
        if self._is_quick and len(body) <= _SMALL_BODY_BYTES:
            reply = self._reply(body, content_type)
        else:
            reply = await asyncio.wrap_future(self._threads.submit(self._reply, body, content_type))
        headers = {_NOTICES_HEADER: _in_a_header(reply.notices)} if reply.notices else None
        return Response(reply.body, headers=headers, media_type=reply.media_type)

    def _reply(self, body: bytes, content_type: str) -> Reply:
        began = time.thread_time()
        try:
            reply = self._replier(body, content_type)
        except NetcliError as error:
            raise HTTPException(400, str(error)) from None
        except MemoryError:
            raise HTTPException(503, "out of memory. Send fewer rows at a time.") from None
        if len(body) <= _SMALL_BODY_BYTES:
            self._is_quick = time.thread_time() - began < _QUICK_SECONDS
        return reply

    async def _info(self, request: Request) -> Response:
        return _json(self._replier.model.summary())

    async def _health(self, request: Request) -> Response:
        return _json({"status": "ok"})


class _LocalOnly:
    """Refuses requests for another host, which a web page could send by DNS rebinding."""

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


async def _body_of(request: Request) -> bytes:
    body = bytearray()
    _require_within_limit(int(request.headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):  # Or one client could hold up a shutdown.
            async for chunk in request.stream():
                body += chunk
                _require_within_limit(len(body))
    except (TimeoutError, ClientDisconnect):
        message = f"the body did not all come within {_UPLOAD_SECONDS} seconds. Send it again."
        raise HTTPException(408, message) from None
    return bytes(body)


def _require_within_limit(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"a body can be at most {MAX_BODY_BYTES >> 20} MB. Send fewer rows at a time."
        raise HTTPException(413, message)


def _in_a_header(notices: list[str]) -> str:
    """A JSON list in ASCII, of as many as fit."""
    count = len(notices)
    while count and len(json.dumps(notices[:count])) > _MOST_NOTICE_BYTES:
        count -= 1
    rest = [f"and {counted(len(notices) - count, 'more notice')}."] * (count < len(notices))
    return json.dumps([*notices[:count], *rest])


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _json(value: object, status: int = 200) -> Response:
    return Response(json_line(value), status, media_type="application/json")
