"""Pools from YAML files. Every complaint names the file, the field and the cause."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from inferpool.errors import StartupError
from inferpool.names import API_VERSION, GROUP, KIND
from inferpool.pool import InferencePool
from inferpool.sources import ClaimSource, FolderSource, HubSource, parse_source


class LocalPool(NamedTuple):
    pool: InferencePool
    file: Path

    def locate(self, text: str) -> str:
        """A folder's path counts from the pool's file."""
        source = parse_source(text)
        if isinstance(source, FolderSource):
            return str(self.file.parent.resolve() / Path(source.path).expanduser())
        return text


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, as the API server does, instead of dropping its first value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_pools(files: Sequence[str | Path]) -> list[LocalPool]:
    """The pools to run on this machine. In place of a file, one may give a model."""
    pools: dict[str, LocalPool] = {}
    for given in files:
        is_model = "://" in str(given) or Path(given).is_dir()
        # A model's folder counts from the working directory, as that of a file in it would.
        file = Path("the command line" if is_model else given)
        for pool in [_pool_for_model(str(given))] if is_model else pools_in(file):
            if (name := pool.metadata.name) in pools:
                raise StartupError(f"{file}: metadata.name: {name} is taken, in {pools[name].file}")
            if reason := why_not_local(pool):
                raise StartupError(f"{file}: pool {name}: {reason}")
            pools[name] = LocalPool(pool, file)
    if not pools:
        raise StartupError(f"there is no {KIND} in {', '.join(map(str, files))}")
    return list(pools.values())


def _pool_for_model(text: str) -> InferencePool:
    """It is served under the name that `inferpool worker` would give it."""
    try:
        source = parse_source(text)
    except ValueError as error:
        raise StartupError(str(error)) from None
    if isinstance(source, HubSource):
        name = f"{source.repo}/{source.folder}".rstrip("/")
    elif isinstance(source, FolderSource) and not any(Path(text).rglob("*.json")):
        raise StartupError(f"{text} is a folder with no model in it; name pool files one by one")
    else:
        name = Path(text).resolve().name
    served = re.sub(r"[^\w./+-]+", "-", name, flags=re.ASCII).lstrip("_./+-") or "model"
    label = re.sub(r"[^a-z0-9]+", "-", served.lower())[-63:].strip("-")
    item = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": label}}
    return _pool({**item, "spec": {"model": text, "servedNames": [served]}}, text)


def _documents(file: Path) -> list[Any]:
    try:
        return list(yaml.load_all(file.read_bytes(), _Loader))
    except OSError as error:
        like_a_model = len(file.parts) == 2 and not file.parent.exists()
        hint = f"; a model on the Hub is written hf://{file}" if like_a_model else ""
        raise StartupError(f"cannot read {file}: {error.strerror}{hint}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise StartupError(f"{file}: line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise StartupError(f"{file} is not YAML: {str(error).splitlines()[0]}") from None


def pools_in(file: Path) -> Iterator[InferencePool]:
    for number, document in enumerate(filter(None, _documents(file)), 1):
        if not isinstance(document, dict):
            raise StartupError(f"{file}: document {number} is not a Kubernetes object")
        for item in document.get("items") or () if document.get("kind") == "List" else [document]:
            if not _is_another_object(item):
                yield _pool(item, f"{file}: document {number}")


def _is_another_object(item: Any) -> bool:
    """Such as a Secret or a Deployment, which matter only in a cluster."""
    if not (isinstance(item, dict) and item.get("apiVersion") and item.get("kind")):
        return False
    return item["kind"] != KIND and not str(item["apiVersion"]).startswith(GROUP)


def _pool(item: Any, where: str) -> InferencePool:
    try:
        return InferencePool.model_validate(item)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {_cause(problem['type'], problem['msg'])}"
            for problem in error.errors()[:5]
        )
        raise StartupError(f"{where}: {problems}") from None


def why_not_local(pool: InferencePool) -> str | None:
    spec = pool.spec
    if spec.engine != "onnx":
        return f"spec.engine: {spec.engine} is an image, and needs a cluster"
    sources = {"model": spec.model}
    sources |= {f"adapters.{i}.source": adapter.source for i, adapter in enumerate(spec.adapters)}
    for field, source in sources.items():
        if isinstance(parse_source(source), ClaimSource):
            return f"spec.{field}: pvc:// needs a cluster; give a folder"
    return None


def _cause(kind: str, message: str) -> str:
    return "unknown field" if kind == "extra_forbidden" else message.removeprefix("Value error, ")
