"""Names that more than one component must agree on."""

from pathlib import Path

GROUP = "inferpool.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "InferencePool"
PLURAL = "inferencepools"

# On a pool's pods and Service, and so on the Service's EndpointSlices. Holds the pool's name.
POOL_LABEL = f"{GROUP}/pool"

# On the operator's copies of the Secret of API keys. Holds the namespace of the original.
KEYS_COPY_OF = f"{GROUP}/copy-of"

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")

WORKER_PORT = 8000
ROUTER_PORT = 8080
# Where routers tell the operator of the requests that they hold.
DEMAND_ROUTE = "/v1/demand"

# On a worker's replies: how many other requests it was running or queueing at that moment.
LOAD_HEADER = "x-inferpool-load"
REQUEST_ID_HEADER = "x-request-id"
SESSION_HEADER = "x-session-id"

# How long a request waits for a worker, and a stopping worker for its requests.
DEFAULT_HOLD_SECONDS = 300
DEFAULT_DRAIN_SECONDS = 120
# A pool's share of the requests for a name that several pools serve.
DEFAULT_WEIGHT = 100
