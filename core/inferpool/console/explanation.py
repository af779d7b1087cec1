"""The answer of `POST /explain/<route>`, for people."""

import json
from typing import Any

from rich.text import Text

from inferpool.console.tables import console, printable, table

Json = dict[str, Any]


def show(answer: Json, as_json: bool) -> None:
    if as_json:
        print(json.dumps(answer, indent=2))
        return
    screen = console()
    screen.print(f"Model: {printable(answer['model']) or 'not named'}")
    screen.print(f"Needs: {printable(answer['capabilities']) or 'only the model'}")
    if error := answer["error"]:
        refusal = f"Refused with {error['status']} {error['code']}: {error['message']}"
        screen.print(printable(refusal), style="red")
    rows = [_candidate(candidate) for candidate in answer["candidates"]]
    # Pools that serve another name were never in question, so they come last.
    rejected = sorted(answer["rejected"], key=lambda row: row["reason"].startswith("it serves "))
    rows += [[Text("no", "red"), r["pool"], r.get("worker"), r["reason"]] for r in rejected]
    if rows:
        screen.print("", table(["GOES", "POOL", "WORKER", "WHY"], rows))


def _candidate(row: Json) -> list[object]:
    if row["worker"] is None:
        why = f"the request would wait: {row['waiting_for']}"
    else:
        why = f"weight {row['weight']}, load {row['load']}{', full' if row['full'] else ''}"
    if row["preferred"]:
        return [Text("yes", "green"), row["pool"], row["worker"], why]
    why = f"only while the pools above are full or down; {why}"
    return [Text("maybe", "yellow"), row["pool"], row["worker"], why]
