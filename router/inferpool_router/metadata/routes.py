"""The routes that are passed on to workers, and what each one requires."""

from dataclasses import dataclass

from inferpool.capabilities import AUDIO_INPUT, CHAT, EMBEDDING, RERANK, SPEECH


@dataclass(frozen=True, slots=True)
class Route:
    path: str
    # Empty where only the model counts, whatever the body holds.
    requires: frozenset[str] = frozenset()
    # None allows every method.
    method: str | None = "POST"
    # Named in a pool's `extraRoutes`, so only such pools may get it.
    extra: bool = False


_REQUIRED = {
    "/v1/chat/completions": [CHAT],
    "/v1/completions": [CHAT],
    "/v1/messages": [CHAT],
    "/v1/responses": [CHAT],
    "/v1/generate": [CHAT],
    "/generate": [CHAT],
    "/v1/audio/speech": [SPEECH],
    "/v1/audio/transcriptions": [AUDIO_INPUT],
    "/v1/audio/translations": [AUDIO_INPUT],
    "/v1/embeddings": [EMBEDDING],
    "/v1/rerank": [RERANK],
    "/tokenize": [],
    "/detokenize": [],
    "/v1/sessions": [],
}
ROUTES = {path: Route(path, frozenset(words)) for path, words in _REQUIRED.items()}

# Followed by a session's id.
END_SESSION = Route("/v1/sessions/", method="DELETE")


def extra_route(path: str) -> Route:
    return Route(path, method=None, extra=True)
