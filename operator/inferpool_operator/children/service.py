"""The Service. Routers watch its EndpointSlices, which inherit its labels."""

from inferpool.names import WORKER_PORT
from inferpool.pool import InferencePool
from inferpool_operator.children.metadata import metadata, selector
from inferpool_operator.objects import Json


def build(pool: InferencePool) -> Json:
    # Headless: routers pick the pod, so an address and proxy rules on every node would go unused.
    spec = {
        "clusterIP": "None",
        "selector": selector(pool),
        "ports": [{"name": "http", "port": WORKER_PORT}],
    }
    return {"metadata": metadata(pool), "spec": spec}
