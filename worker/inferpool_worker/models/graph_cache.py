"""Converted graphs, kept under HF_HOME and shared between workers."""

import hashlib
import logging
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants

from inferpool.errors import StartupError
from inferpool_worker.models.graph import GRAPH_FILE, Graph

log = logging.getLogger(__name__)


def cached_graph(recipe: object, build: Callable[[Graph], None]) -> Path:
    """The graph that `build` makes. The `repr` of `recipe` must hold all that it depends on."""
    digest = hashlib.sha256(repr(recipe).encode())
    # A release that builds graphs differently must not pick up the old ones.
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    folder = Path(constants.HF_HOME, "inferpool", "graphs", digest.hexdigest()[:32])
    if not folder.exists():
        try:
            _convert(folder, build)
        except OSError as error:
            raise StartupError(f"cannot write the graph to {folder.parent}: {error}") from error
    return folder / GRAPH_FILE


def _convert(folder: Path, build: Callable[[Graph], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return
        log.info("converting the model to ONNX; later starts will reuse it")
        started = time.monotonic()
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)  # a killed worker may have left one
        try:
            graph = Graph(partial)
            build(graph)
            graph.save()
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        log.info("converted in %.0f s", time.monotonic() - started)
