"""The labels and annotations that the operator reads and writes."""

from inferpool.names import GROUP

# Label on a worker's pod, one for each capability.
CAPABILITY_PREFIX = f"capability.{GROUP}/"

# Annotations on a pod template: fingerprints of the pool's spec, and of the whole template.
SPEC_DIGEST = f"{GROUP}/spec-digest"
TEMPLATE_DIGEST = f"{GROUP}/template-digest"
# `kubectl rollout restart` sets this one, and the operator keeps it.
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"

# Annotations on a Deployment: it is rolling because the chart changed; its in-pod router's image.
UPGRADING = f"{GROUP}/upgrading"
ROUTER_IMAGE = f"{GROUP}/router-image"

# Annotation on a pod: a fingerprint of the API keys when it was last told to fetch them.
KEYS_DIGEST = f"{GROUP}/keys-digest"

# The label and annotations with which an application asks for a sidecar.
SIDECAR = f"{GROUP}/sidecar"
SIDECAR_PORT = f"{GROUP}/sidecar-port"
SIDECAR_ADMIN_PORT = f"{GROUP}/sidecar-admin-port"
