"""The kinds of object that the operator reads or writes."""

from typing import NamedTuple

from inferpool.names import API_VERSION, KIND, PLURAL, POOL_LABEL


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        """Without a namespace: in all namespaces, or a cluster-wide object."""
        root = "/apis" if "/" in self.api_version else "/api"
        scope = namespace and f"namespaces/{namespace}"
        return "/".join(filter(None, [root, self.api_version, scope, self.plural, name]))


POOL = Kind(API_VERSION, KIND, PLURAL)
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
SERVICE = Kind("v1", "Service", "services")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
SECRET = Kind("v1", "Secret", "secrets")
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
POD = Kind("v1", "Pod", "pods")
EVENT = Kind("v1", "Event", "events")
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
CLUSTER_ROLE_BINDING = Kind(
    "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"
)
TOKEN_REVIEW = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")

# Each watched kind with its label selector. The operator sees nothing that is not a pool's.
WATCHED = {POOL: ""} | dict.fromkeys(
    (DEPLOYMENT, SERVICE, CONFIG_MAP, DISRUPTION_BUDGET, POD), POOL_LABEL
)
