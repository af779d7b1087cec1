"""What the chart tells the operator, as one YAML or JSON file."""

from importlib.metadata import version
from pathlib import Path

import yaml
from pydantic import Field, ValidationError

from inferpool.errors import StartupError
from inferpool.pool import Schema
from inferpool_operator.objects import Json

_VERSION = version("inferpool")


class Images(Schema):
    control: str = f"inferpool-control:{_VERSION}"
    worker_cpu: str = f"inferpool-worker-cpu:{_VERSION}"
    worker_gpu: str = f"inferpool-worker-gpu:{_VERSION}"
    vllm: str = "vllm/vllm-openai"
    sglang: str = "lmsysorg/sglang"


class ModelCache(Schema):
    host_path: str = ""
    # Workers run as this user, since Kubernetes cannot hand a node's folder to another.
    host_path_owner: int = 0
    claim_name: str = ""


class Placement(Schema):
    """What a pool's pods get unless the pool says otherwise."""

    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []
    requests: Json = {}


class Workers(Schema):
    cpu: Placement = Placement()
    gpu: Placement = Placement()
    gpu_resource: str = "nvidia.com/gpu"
    startup_seconds: int = Field(3600, ge=1)
    max_concurrent_upgrades: int = Field(3, ge=1)


class Sidecar(Schema):
    # The RoleBinding in each pool namespace (or the ClusterRoleBinding) that lets sidecars read.
    binding: str
    operator_url: str
    # Where applications may have a sidecar. Empty: everywhere.
    namespaces: list[str] = []
    resources: Json = {}
    args: list[str] = []


class Auth(Schema):
    # The Secret of key hashes, in the operator's namespace.
    secret: str
    # If `secret` is absent, it is made with one key, which is left in this Secret.
    first_key_secret: str | None = None
    # The label selector of the shared router's pods.
    routers: str


class Settings(Schema):
    auth: Auth | None = None
    images: Images = Images()
    image_pull_secrets: list[Json] = []
    model_cache: ModelCache = ModelCache()
    worker_env: list[Json] = []
    workers: Workers = Workers()
    sidecar: Sidecar | None = None


def read_settings(file: Path | None) -> Settings:
    if file is None:
        return Settings()
    try:
        return Settings.model_validate(yaml.safe_load(file.read_bytes()) or {})
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise StartupError(f"{file}: {field}: {first['msg']}") from error
    except (OSError, yaml.YAMLError) as error:
        raise StartupError(f"cannot read {file}: {error}") from error
