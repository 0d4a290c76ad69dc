"""Bodies of requests as clients write them, and the server's reader without its socket."""

import json
from urllib.parse import urlencode

import netcli
from netcli.api.pipeline import PredictionPipeline, PredictOptions
from netcli.server.handler import RequestHandler

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def handler(model, **options):
    pipeline = PredictionPipeline(netcli.load(model), PredictOptions(**options))
    return RequestHandler(pipeline, netcli.ReadOptions(), strict=False, verbatim=False)


def reply(model, body, content_type=JSON):
    body = json.dumps(body, default=str) if isinstance(body, dict | list) else body
    pieces = handler(model)(body.encode() if isinstance(body, str) else body, content_type).pieces
    return b"".join(pieces).decode()


def form(fields):
    return urlencode(fields), FORM


def multipart(*parts):
    """Each part is a name and its content, and then an upload's filename."""
    body = b""
    for name, content, *filename in parts:
        head = f'--edge\r\nContent-Disposition: form-data; name="{name}"'
        for each in filename:
            head += f'; filename="{each}"\r\nContent-Type: application/octet-stream'
        content = content.encode() if isinstance(content, str) else content
        body += f"{head}\r\n\r\n".encode() + content + b"\r\n"
    return body + b"--edge--\r\n", "multipart/form-data; boundary=edge"
