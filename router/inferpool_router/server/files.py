"""The page at /ui and the OpenAPI document. They are the same for everyone, and need no key."""

from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).parent.parent / "static"
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # Trusted Types make the browser refuse any string that is assigned as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data:; media-src data: blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

# By path. Nothing that a caller sends becomes part of a file's name.
FILES = {
    "/ui": _FOLDER / "ui/index.html",
    "/openapi.json": _FOLDER / "openapi.json",
    **{
        f"/ui/{f.name}": f
        for f in (_FOLDER / "ui").glob("*")
        if f.suffix in (".css", ".js", ".svg")
    },
}
# Relative, as the page's own links are, so that a proxy may serve it under a prefix.
REDIRECTS = {"/": "ui", "/ui/": "../ui"}


def response(path: str) -> web.Response:
    if path in REDIRECTS:
        return web.Response(status=302, headers={"Location": REDIRECTS[path]})
    file = FILES[path]
    kind = _TYPES[file.suffix]
    return web.Response(
        body=file.read_bytes(), content_type=kind, charset="utf-8", headers=_HEADERS
    )
