"""`inferpool keys`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferpool.errors import StartupError
from inferpool.keys.key_file import KeyFile, TenantEntry, digest

if TYPE_CHECKING:
    from inferpool.keys.stores import FileStore, SecretStore

keys = typer.Typer(no_args_is_help=True, help="Create, list and revoke API keys, and set limits.")

_DEFAULT_SECRET = "inferpool-keys"
_ANY_MODEL = "*"


def _place(variable: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, envvar=variable, help=text, rich_help_panel="Where the keys are")


def _limit(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="The tenant's limits", **more)


File = Annotated[Path | None, _place("INFERPOOL_KEYS", "A key file, in place of the Secret.")]
Secret = Annotated[str, _place("INFERPOOL_KEYS_SECRET", "The Secret, in the cluster of kubectl.")]
Namespace = Annotated[
    str | None,
    _place("INFERPOOL_KEYS_NAMESPACE", "The release's. Default: kubectl's.", "--namespace", "-n"),
]
TenantName = Annotated[str, typer.Argument(metavar="TENANT")]
Models = Annotated[list[str] | None, _limit("One that it may use; repeat it. '*' allows all.")]
Concurrency = Annotated[int | None, _limit("Requests at once. 0 lifts the limit.", min=0)]
Rate = Annotated[int | None, _limit("0 lifts the limit.", min=0)]
Priority = Annotated[int | None, _limit("Higher goes first. New tenants have 0.")]


def _store(file: Path | None, secret: str, namespace: str | None) -> "FileStore | SecretStore":
    from inferpool.keys.stores import FileStore, SecretStore

    if file and (namespace or secret != _DEFAULT_SECRET):
        raise StartupError("--file (or INFERPOOL_KEYS) does not go with --namespace or --secret")
    return FileStore(file) if file else SecretStore(secret, namespace)


def _set_limits(
    entry: TenantEntry, models: Models, concurrency: Concurrency, rate: Rate, priority: Priority
) -> None:
    if models:
        entry.models = None if _ANY_MODEL in models else frozenset(models)
    if concurrency is not None:
        entry.max_concurrency = concurrency or None
    if rate is not None:
        entry.requests_per_minute = rate or None
    if priority is not None:
        entry.priority = priority


@keys.command()
def create(
    tenant: TenantName,
    note: Annotated[str, typer.Option(help="What the key is for.")] = "",
    model: Models = None,
    max_concurrency: Concurrency = None,
    requests_per_minute: Rate = None,
    priority: Priority = None,
    file: File = None,
    secret: Secret = _DEFAULT_SECRET,
    namespace: Namespace = None,
) -> None:
    """Print a new key, and add its tenant if that is new."""

    def change(stored: KeyFile) -> str:
        key = stored.add_key(tenant, note)
        _set_limits(stored.tenants[tenant], model, max_concurrency, requests_per_minute, priority)
        return key

    print(_store(file, secret, namespace).edit(change, create=True))
    print("Only its hash is stored, so the key cannot be shown again.", file=sys.stderr)


@keys.command()
def limit(
    tenant: TenantName,
    model: Models = None,
    max_concurrency: Concurrency = None,
    requests_per_minute: Rate = None,
    priority: Priority = None,
    file: File = None,
    secret: Secret = _DEFAULT_SECRET,
    namespace: Namespace = None,
) -> None:
    """Change a tenant's limits. Those that are not named stay."""

    def change(stored: KeyFile) -> TenantEntry:
        if (entry := stored.tenants.get(tenant)) is None:
            raise StartupError(f"there is no tenant {tenant!r}; `inferpool keys list` names them")
        _set_limits(entry, model, max_concurrency, requests_per_minute, priority)
        return entry

    print(_heading(tenant, _store(file, secret, namespace).edit(change)))


@keys.command("list")
def list_keys(
    file: File = None, secret: Secret = _DEFAULT_SECRET, namespace: Namespace = None
) -> None:
    """Show each tenant, its limits, and the ids of its keys."""
    for name, entry in _store(file, secret, namespace).edit(lambda stored: stored.tenants).items():
        print(_heading(name, entry))
        for key in entry.keys:
            print(_printable(f"  {key.id}  {key.created}  {key.note}").rstrip())


@keys.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="ID", help="From `list`; or the key itself.")],
    file: File = None,
    secret: Secret = _DEFAULT_SECRET,
    namespace: Namespace = None,
) -> None:
    """Remove a key. Its tenant keeps its limits, and its running requests finish."""
    hashed = digest(key.strip().encode(errors="replace"))

    def change(stored: KeyFile) -> str:
        for name, entry in stored.tenants.items():
            if found := [each for each in entry.keys if key == each.id or hashed == each.sha256]:
                entry.keys = [each for each in entry.keys if each not in found]
                return f"revoked {found[0].id} of {name}"
        raise StartupError("there is no such key; `inferpool keys list` shows their ids")

    print(_store(file, secret, namespace).edit(change))


def _heading(name: str, entry: TenantEntry) -> str:
    models = "all" if entry.models is None else ", ".join(sorted(entry.models)) or "none"
    return _printable(
        f"{name}  models: {models}; at once: {entry.max_concurrency or 'any'}; "
        f"a minute: {entry.requests_per_minute or 'any'}; priority: {entry.priority}"
    )


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
