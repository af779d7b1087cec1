"""The `x-route-…` headers: each adds to what the body says, and must not contradict it."""

from collections.abc import Container

from inferpool.capabilities import BUILT_IN, STREAMING
from inferpool_router.metadata.headers import bad_header
from inferpool_router.metadata.needs import Needs
from inferpool_router.metadata.routes import Route

# Above this size, a header may claim a capability that the body does not show.
_CHECKED_BODY_BYTES = 1 << 20

Named = list[tuple[str, str]]


def apply_routing_headers(
    needs: Needs, headers: Named, route: Route, body_size: int, declared: Container[str]
) -> None:
    """`declared` holds the capability words that pools have made up."""

    def ending(suffix: str) -> Named:
        return [(name, value) for name, value in headers if name.partition("route-")[2] == suffix]

    _apply_model(needs, ending("model"))
    _apply_stream(needs, ending("stream"))
    if needs.stream and route.requires:
        needs.capabilities |= {STREAMING}
    checked = needs.is_json and body_size <= _CHECKED_BODY_BYTES
    for name, value in ending("capabilities"):
        words = {word.strip() for word in value.split(",")} - {""}
        if not words:
            raise bad_header(name, "lists no capability")
        if unknown := sorted(word for word in words - BUILT_IN if word not in declared):
            raise bad_header(name, f"lists {unknown[0]!r}, which no pool declares")
        if checked and (unneeded := sorted(words & BUILT_IN - needs.capabilities)):
            raise bad_header(name, f"lists {unneeded[0]!r}, which the body does not need")
        needs.capabilities |= words


def _apply_model(needs: Needs, headers: Named) -> None:
    source = "the body"
    for name, model in headers:
        if not model:
            raise bad_header(name, "is empty")
        if needs.model not in (None, model):
            raise bad_header(name, f"says {model!r}, but {source} names {needs.model!r}")
        if needs.model is None:
            needs.model, source = model, name


def _apply_stream(needs: Needs, headers: Named) -> None:
    for name, value in headers:
        if value.lower() not in ("true", "false"):
            raise bad_header(name, f"must be true or false, not {value!r}")
        stream = value.lower() == "true"
        if needs.is_json and stream != needs.stream:
            raise bad_header(name, f"says {value.lower()}, but the body disagrees")
        if value.lower() != headers[0][1].lower():
            raise bad_header(name, f"disagrees with {headers[0][0]}")
        needs.stream |= stream
