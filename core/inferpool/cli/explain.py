"""`inferpool explain`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from inferpool.cli import options
from inferpool.errors import StartupError

_CHAT_ROUTE = "/v1/chat/completions"


def _has(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="Describe a request")


def _is(*flags: str, **more: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Or give the request itself", **more)


def explain(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="The name that the request asks for.")
    ] = None,
    route: Annotated[str, typer.Option(help="Where the request is sent.")] = _CHAT_ROUTE,
    image: Annotated[bool, _has("--image", "It holds an image.")] = False,
    audio: Annotated[bool, _has("--audio", "It holds a recording.")] = False,
    video: Annotated[bool, _has("--video", "It holds a video.")] = False,
    speak: Annotated[bool, _has("--speak", "It asks for a spoken answer.")] = False,
    stream: Annotated[bool, _has("--stream", "It asks for a stream.")] = False,
    data: Annotated[
        str | None, _is("--data", "-d", metavar="JSON", help="Its body, or @FILE, or @- for stdin.")
    ] = None,
    header: Annotated[
        list[str] | None, _is("--header", "-H", metavar="'NAME: VALUE'", help="May be repeated.")
    ] = None,
    url: options.RouterUrl = options.LOCAL_ROUTER,
    api_key: options.ApiKey = None,
    as_json: options.AsJson = False,
) -> None:
    """Show where a request would go, and why not elsewhere.

    No worker is called. The exit code is 1 if the request would be refused.

    \b
      inferpool explain assistant --image
      inferpool explain embed --route /v1/embeddings
      inferpool explain -d @request.json
    """
    from inferpool.console.client import RouterClient
    from inferpool.console.explanation import show

    described = {
        "model": model,
        "images": image and ["-"],
        "audios": audio and ["-"],
        "videos": video and ["-"],
        "modalities": speak and ["text", "audio"],
        "streaming" if route.endswith("/generate") else "stream": stream,
    }
    fields = {name: value for name, value in described.items() if value}
    if fields and data is not None:
        raise StartupError("--data is the whole request, so it goes with no MODEL, --image or such")
    if bad := [line for line in header or () if ":" not in line]:
        raise StartupError(f"--header {bad[0]!r} has no colon; write 'NAME: VALUE'")
    body = json.dumps(fields).encode() if data is None else _body(data)
    answer = RouterClient(url, api_key).ask(f"/explain/{route.lstrip('/')}", body, header or ())
    show(answer, as_json)
    raise typer.Exit(1 if answer["error"] else 0)


def _body(data: str) -> bytes:
    if not data.startswith("@"):
        return data.encode(errors="surrogateescape")
    try:
        return sys.stdin.buffer.read() if data == "@-" else Path(data[1:]).read_bytes()
    except OSError as error:
        raise StartupError(f"cannot read {data[1:]}: {error.strerror}") from None
