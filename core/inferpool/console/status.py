"""A router's pools and workers, once or every second."""

import json
import time
from contextlib import suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from inferpool.console.client import RouterClient
from inferpool.console.tables import console, printable, table
from inferpool.errors import StartupError

Json = dict[str, Any]

_WATCH_SECONDS = 1
_COLOURS = {"Serving": "green", "ready": "green", "Sleeping": "blue", "ScaledToZero": "blue"}
_POOL_HEADINGS = ["POOL", "STATE", "READY", "RUNNING", "QUEUED", "MODELS", "CAPABILITIES", "DETAIL"]
_WORKER_HEADINGS = ["WORKER", "POOL", "STATE", "LOAD", "PROBLEM"]


def show(router: RouterClient, as_json: bool) -> None:
    state = _fetch(router)
    if as_json:
        print(json.dumps(state, indent=2))
    else:
        console().print(_tables(state))


def watch(router: RouterClient, as_json: bool) -> None:
    """Outlasts the router's restarts. Without a terminal, it prints only what has changed."""
    screen, last = console(), None
    state = _fetch(router)  # a wrong address or key ends it at once
    with suppress(KeyboardInterrupt), Live(console=screen, auto_refresh=False) as live:
        while True:
            if as_json:
                screen.out(json.dumps(state))
            elif screen.is_terminal:
                live.update(_tables(state), refresh=True)
            elif (drawn := _as_text(state)) != last:
                screen.out(last := drawn)
            time.sleep(_WATCH_SECONDS)
            try:
                state = _fetch(router)
            except StartupError as error:
                state = {"error": str(error)}


def _fetch(router: RouterClient) -> Json:
    return {**router.ask("/pools"), **router.ask("/workers")}


def _as_text(state: Json) -> str:
    with (screen := console()).capture() as captured:
        screen.print(_tables(state))
    return captured.get()


def _tables(state: Json) -> RenderableType:
    if "error" in state:
        return Text(state["error"], "red")
    parts: list[RenderableType] = ["No pools yet."]
    if pools := state["pools"]:
        parts = [table(_POOL_HEADINGS, [_pool_row(pool, state["workers"]) for pool in pools])]
    if workers := state["workers"]:
        parts += ["", table(_WORKER_HEADINGS, list(map(_worker_row, workers)))]
    if age := state["discovery_age_seconds"]:
        parts += ["", Text(f"The API server has been away for {age:.0f} s.", "yellow")]
    return Group(*parts)


def _pool_row(pool: Json, workers: list[Json]) -> list[object]:
    key = pool["namespace"], pool["name"]
    count = sum((worker["namespace"], worker["pool"]) == key for worker in workers)
    return [
        _pool_name(*key),
        _state(pool["state"]),
        f"{pool['ready_workers']}/{count}",
        *(pool[field] for field in ("in_flight", "queued", "models", "capabilities", "detail")),
    ]


def _worker_row(worker: Json) -> list[object]:
    load = f"{worker['load']}/{worker['max_concurrency'] or '-'}"
    pool = _pool_name(worker["namespace"], worker["pool"])
    return [worker["name"], pool, _state(worker["state"]), load, worker["problem"]]


def _pool_name(namespace: str | None, name: str | None) -> str | None:
    return f"{namespace}/{name}" if namespace else name


def _state(word: str) -> Text:
    return Text(printable(word), _COLOURS.get(word, "yellow"))
