"""A Hugging Face Hub inside the cluster, with the real files of the repositories in its argument.

`gated/NAME` is the same model as `OWNER/NAME`, and needs the token. `/control` tells how many
files were downloaded, and with `?offline=1` makes the hub hang up on everyone else.
"""

import json
import sys
from pathlib import Path

from aiohttp import web
from huggingface_hub import snapshot_download

TOKEN = "hf_let_me_in"
snapshots = {
    repo: Path(snapshot_download(repo, allow_patterns=files))
    for repo, files in json.loads(sys.argv[1]).items()
}
snapshots |= {f"gated/{repo.partition('/')[2]}": path for repo, path in snapshots.items()}
state = {"downloads": 0, "offline": False}


def snapshot_of(request):
    if state["offline"]:
        request.transport.abort()
        raise web.HTTPServiceUnavailable
    repo = "{owner}/{name}".format(**request.match_info)
    if repo not in snapshots:
        raise web.HTTPNotFound(headers={"X-Error-Code": "RepoNotFound"})
    return snapshots[repo]


def files_of(snapshot):
    paths = (path for path in snapshot.rglob("*") if path.is_file())
    return {str(path.relative_to(snapshot)): path for path in paths}


async def info(request):
    snapshot = snapshot_of(request)
    siblings = [{"rfilename": name} for name in files_of(snapshot)]
    return web.json_response({"id": "model", "sha": snapshot.name, "siblings": siblings})


async def tree(request):
    files = files_of(snapshot_of(request)).items()
    return web.json_response(
        [
            {"type": "file", "path": name, "size": path.stat().st_size, "oid": path.resolve().name}
            for name, path in files
        ]
    )


async def download(request):
    snapshot = snapshot_of(request)
    headers = {"X-Repo-Commit": snapshot.name}
    is_let_in = request.headers.get("Authorization") == f"Bearer {TOKEN}"
    if request.match_info["owner"] == "gated" and not is_let_in:
        raise web.HTTPUnauthorized(headers={"X-Error-Code": "GatedRepo"})
    if not (path := files_of(snapshot).get(request.match_info["file"])):
        raise web.HTTPNotFound(headers=headers | {"X-Error-Code": "EntryNotFound"})
    state["downloads"] += request.method == "GET"
    return web.FileResponse(path, headers=headers | {"X-Linked-Etag": path.resolve().name})


async def control(request):
    state["offline"] = request.query.get("offline") == "1"
    return web.json_response(state)


app = web.Application()
app.router.add_get("/control", control)
app.router.add_get("/api/models/{owner}/{name}", info)
app.router.add_get("/api/models/{owner}/{name}/revision/{revision}", info)
app.router.add_get("/api/models/{owner}/{name}/tree/{revision}", tree)
app.router.add_get("/{owner}/{name}/resolve/{revision}/{file:.+}", download)
web.run_app(app, port=8000, shutdown_timeout=0)
