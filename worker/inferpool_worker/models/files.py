"""A model's files, in a folder or on the Hugging Face Hub."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub as hub
import onnx
from google.protobuf.message import DecodeError
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import disable_progress_bars
from tqdm import tqdm

from inferpool.errors import ExitCode, StartupError
from inferpool.sources import FolderSource, HubSource, parse_source

log = logging.getLogger(__name__)


def unsupported(message: str) -> StartupError:
    return StartupError(message, ExitCode.MODEL_UNSUPPORTED)


class ModelFiles:
    """Files in a local folder."""

    def __init__(self, source: str, folder: Path, revision: str | None = None) -> None:
        self.source = source
        self.folder = folder
        self.revision = revision

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def find(self, name: str) -> Path | None:
        return self.folder / name if self.has(name) else None

    def require(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise unsupported(f"{self.source} has no {name}")
        return path

    def json(self, name: str) -> Any:
        """The file's content, or an empty object where there is no such file."""
        path = self.find(name)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise unsupported(f"{name} in {self.source} is not valid JSON: {error}") from error

    def onnx_graph(self, name: str) -> tuple[Path, onnx.GraphProto]:
        """A ready-made graph, with the files that hold its weights in place beside it."""
        path = self.require(name)
        try:
            graph = onnx.load(path, load_external_data=False).graph
        except DecodeError as error:
            raise unsupported(f"{name} in {self.source} is damaged") from error
        entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
        for location in {entry.value for entry in entries if entry.key == "location"}:
            self.require(str(Path(name).parent / location))
        return path, graph

    def identity(self, paths: list[Path]) -> object:
        """Changes whenever the content of these files may have."""
        return [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]


class _LoggedProgress(tqdm):  # type: ignore[type-arg]
    """Download progress as log lines, which read well in a terminal and in a pod's log."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.pop("name", None)
        options.update(disable=False, mininterval=2, delay=1)
        super().__init__(*args, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if self.total and self.n:
            log.info("downloading %s: %d of %d MB", self.desc, self.n // 1e6, self.total // 1e6)
        return False

    def close(self) -> None:
        self.disable = True


class _HubFiles(ModelFiles):
    """Files of one commit. The small ones are fetched at once, weights when they are asked for."""

    _SMALL = (".json", ".jinja")

    def __init__(self, text: str, source: HubSource, revision: str | None) -> None:
        self._hub_source = source
        patterns = [f"{source.folder}/*{suffix}".lstrip("/") for suffix in self._SMALL]
        disable_progress_bars()
        with _explained(text):
            snapshot = Path(
                hub.snapshot_download(source.repo, revision=revision, allow_patterns=patterns)
            )
        super().__init__(text, snapshot / source.folder, revision=snapshot.name)
        self._listed: set[str] = set()
        # A cache that another tool filled has no listing, and offline it gets none.
        with suppress(hub_errors.CachedRepoTreeNotFoundError):
            tree = hub.get_cached_repo_tree(source.repo, revision=self.revision)
            self._listed = {file.path for file in tree}

    def has(self, name: str) -> bool:
        """Answered without the network, so that a warm cache works offline."""
        return (
            super().has(name) or str(PurePosixPath(self._hub_source.folder, name)) in self._listed
        )

    def find(self, name: str) -> Path | None:
        if super().has(name) or not self.has(name):
            return super().find(name)
        started = time.monotonic()
        with _explained(self.source):
            path = hub.hf_hub_download(
                self._hub_source.repo,
                name,
                subfolder=self._hub_source.folder,
                revision=self.revision,
                tqdm_class=_LoggedProgress,
            )
        log.info("downloaded %s in %.0f s", name, time.monotonic() - started)
        blob = Path(path).resolve()
        for abandoned in blob.parent.glob(f"{blob.name}.*.incomplete"):  # by a killed worker
            abandoned.unlink(missing_ok=True)
        return Path(path)

    def identity(self, paths: list[Path]) -> object:
        return (self._hub_source.repo, self._hub_source.folder, self.revision)


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except (hub_errors.HfHubHTTPError, hub_errors.HFValidationError, OSError) as error:
        raise _explain(source, error) from error


def _explain(source: str, error: BaseException) -> StartupError:
    cause = error.__cause__ if isinstance(error, hub_errors.LocalEntryNotFoundError) else error
    if isinstance(cause, hub_errors.GatedRepoError):
        message = f"{source} is gated: accept its terms on the Hub and set HF_TOKEN"
        return StartupError(message, ExitCode.MODEL_GATED)
    refused = isinstance(cause, hub_errors.HfHubHTTPError) and (
        cause.response.status_code in (401, 403, 404)
    )
    if refused or isinstance(cause, hub_errors.HFValidationError):
        message = f"{source} was not found: check its name, and set HF_TOKEN if it is private"
        return StartupError(message, ExitCode.MODEL_NOT_FOUND)
    reason = str(cause or error).partition("\n")[0]
    return StartupError(f"cannot download {source}: {reason}", ExitCode.DOWNLOAD_FAILED)


def open_files(text: str, revision: str | None = None) -> ModelFiles:
    source = parse_source(text)
    if isinstance(source, HubSource):
        return _HubFiles(text, source, revision or source.revision)
    if not isinstance(source, FolderSource):
        raise StartupError(f"{text}: pvc:// works only in a cluster; give the folder's path")
    folder = Path(source.path).expanduser()
    if not folder.is_dir():
        message = f"there is no folder {text}; a model on the Hub is written hf://owner/repo"
        raise StartupError(message, ExitCode.MODEL_NOT_FOUND)
    return ModelFiles(text, folder)
