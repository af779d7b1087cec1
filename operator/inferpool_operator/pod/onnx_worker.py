"""The container of our own worker."""

from inferpool.names import WORKER_PORT
from inferpool.pool import InferencePool
from inferpool.worker_command import worker_arguments
from inferpool_operator.children import revision_pin
from inferpool_operator.objects import Json
from inferpool_operator.pod.containers import CONFINED, LISTEN_FLAGS, literal, serving
from inferpool_operator.pod.storage import locate
from inferpool_operator.settings import Settings


def container(pool: InferencePool, settings: Settings) -> Json:
    images = settings.images
    arguments = worker_arguments(pool, locate)
    generated = arguments[: len(arguments) - len(pool.spec.args)]
    return {
        "image": images.worker_gpu if pool.spec.gpus else images.worker_cpu,
        "args": [*literal(generated), *LISTEN_FLAGS, *pool.spec.args],
        "env": [{"name": "INFERPOOL_REVISION", "valueFrom": revision_pin.reference(pool)}],
        "securityContext": CONFINED,
        **serving(WORKER_PORT, "http", settings.workers.startup_seconds),
    }
