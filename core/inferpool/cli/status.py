"""`inferpool status`."""

from typing import Annotated

import typer

from inferpool.cli import options


def status(
    url: options.RouterUrl = options.LOCAL_ROUTER,
    api_key: options.ApiKey = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Look again every second, until Ctrl-C.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show a router's pools and workers.

    For a cluster, forward its router to this machine first.

    \b
      inferpool status --watch
      inferpool status --json | jq '.pools[].state'
      kubectl port-forward -n inferpool service/inferpool-router 8080 &
      INFERPOOL_API_KEY=$KEY inferpool status
    """
    from inferpool.console import status as view
    from inferpool.console.client import RouterClient

    (view.watch if watch else view.show)(RouterClient(url, api_key), as_json)
