"""Pools from YAML files. Every complaint names the file, the field and the cause."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from inferpool.errors import StartupError
from inferpool.names import GROUP, KIND
from inferpool.pool import InferencePool
from inferpool.sources import ClaimSource, FolderSource, parse_source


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


def read_pools(files: list[Path]) -> list[LocalPool]:
    pools: dict[str, LocalPool] = {}
    for file in files:
        for pool in _pools_in(file):
            if (name := pool.metadata.name) in pools:
                raise StartupError(f"{file}: metadata.name: {pools[name].file} also has a {name}")
            pools[name] = LocalPool(pool, file)
    if not pools:
        raise StartupError(f"there is no {KIND} in {', '.join(map(str, files))}")
    return list(pools.values())


def _documents(file: Path) -> list[Any]:
    try:
        return list(yaml.load_all(file.read_bytes(), _Loader))
    except OSError as error:
        raise StartupError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise StartupError(f"{file}: line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise StartupError(f"{file} is not YAML: {str(error).splitlines()[0]}") from None


def _pools_in(file: Path) -> Iterator[InferencePool]:
    for number, document in enumerate(filter(None, _documents(file)), 1):
        if not isinstance(document, dict):
            raise StartupError(f"{file}: document {number} is not a Kubernetes object")
        for item in document.get("items") or () if document.get("kind") == "List" else [document]:
            if not _is_another_object(item):
                yield _pool(item, file, number)


def _is_another_object(item: Any) -> bool:
    """Such as a Secret or a Deployment, which matter only in a cluster."""
    if not (isinstance(item, dict) and item.get("apiVersion") and item.get("kind")):
        return False
    return item["kind"] != KIND and not str(item["apiVersion"]).startswith(GROUP)


def _pool(item: Any, file: Path, number: int) -> InferencePool:
    try:
        pool = InferencePool.model_validate(item)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {_cause(problem['type'], problem['msg'])}"
            for problem in error.errors()[:5]
        )
        raise StartupError(f"{file}: document {number}: {problems}") from None
    spec, where = pool.spec, f"{file}: pool {pool.metadata.name}"
    if spec.engine != "onnx":
        raise StartupError(f"{where}: spec.engine: {spec.engine} is an image, and needs a cluster")
    sources = {"model": spec.model}
    sources |= {f"adapters.{i}.source": adapter.source for i, adapter in enumerate(spec.adapters)}
    for field, source in sources.items():
        if isinstance(parse_source(source), ClaimSource):
            raise StartupError(f"{where}: spec.{field}: pvc:// needs a cluster; give a folder")
    return pool


def _cause(kind: str, message: str) -> str:
    return "unknown field" if kind == "extra_forbidden" else message.removeprefix("Value error, ")
