"""Bodies of requests as clients write them, and the server's reader without its socket."""

import json
from urllib.parse import urlencode

import netcli
from netcli.api.answers import Answerer, AnswerOptions
from netcli.api.replies import Replier

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def replier(model, **options):
    answerer = Answerer(netcli.load(model), AnswerOptions(**options))
    return Replier(answerer, netcli.ReadOptions(), strict=False, verbatim=False)


def reply(model, body, content_type=JSON):
    body = json.dumps(body, default=str) if isinstance(body, dict | list) else body
    pieces = replier(model)(body.encode() if isinstance(body, str) else body, content_type).pieces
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
