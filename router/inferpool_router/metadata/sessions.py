"""Session ids: one that a caller made up groups requests, and a stored one names a worker."""

from zlib import crc32

from inferpool.errors import ApiError
from inferpool_router.metadata.needs import Needs


def apply_session(needs: Needs, session_id: str) -> None:
    needs.affinity, needs.established = crc32(session_id.encode()), True
    prefix, _, rest = session_id.partition("-")
    worker_id, _, secret = rest.partition("-")
    if prefix == "sess" and worker_id and secret:
        needs.session_worker = worker_id


def session_not_found() -> ApiError:
    message = "the session does not exist, or has ended with its worker"
    return ApiError(404, message, code="session_not_found")
