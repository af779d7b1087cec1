"""Reads a multipart form from a body that is already in memory."""

import email.message
import email.parser

from aiohttp import web

from inferpool_worker.api.state import BODY
from inferpool_worker.schema import invalid

_MOST_PARTS = 64
_LONGEST_HEADERS = 8192


def read_form(request: web.Request) -> dict[str, list[bytes]]:
    """The values under each name, in order."""
    kind = email.message.Message()
    kind["Content-Type"] = request.headers.get("Content-Type", "")
    if kind.get_content_type() != "multipart/form-data" or not (boundary := kind.get_boundary()):
        raise invalid(None, "the body must be multipart/form-data, as curl -F sends it")
    delimiter = b"\r\n--" + boundary.encode(errors="replace")
    _, *parts = (b"\r\n" + request[BODY]).split(delimiter, _MOST_PARTS + 1)
    if not parts or not parts.pop().startswith(b"--"):
        raise invalid(None, f"the form is cut short, or has more than {_MOST_PARTS} parts")
    fields: dict[str, list[bytes]] = {}
    for part in parts:
        end = part.find(b"\r\n\r\n", 0, _LONGEST_HEADERS)
        headers = email.parser.BytesHeaderParser().parsebytes(part[: max(end, 0)].lstrip())
        if not isinstance(name := headers.get_param("name", header="content-disposition"), str):
            raise invalid(None, "a part of the form has no name")
        fields.setdefault(name, []).append(part[end + 4 :])
    return fields
