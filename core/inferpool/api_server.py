"""An HTTP session that is logged in to the Kubernetes API server."""

import os
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from yarl import URL

from inferpool.errors import StartupError
from inferpool.names import SERVICE_ACCOUNT_DIR


@dataclass(frozen=True)
class Login:
    server: str
    # The pod's own namespace, or that of the kubeconfig's context.
    namespace: str
    tls: ssl.SSLContext
    # The Authorization header. Asked for at each request, since tokens rotate.
    authorization: Callable[[], Awaitable[str | None]]

    def session(
        self, timeout: aiohttp.ClientTimeout, connections: int = 0
    ) -> aiohttp.ClientSession:
        """With `connections=0` there is no limit on connections."""

        async def authorize(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            if header := await self.authorization():
                request.headers["Authorization"] = header
            return await send(request)

        connector = aiohttp.TCPConnector(ssl=self.tls, limit=connections)
        return aiohttp.ClientSession(connector=connector, timeout=timeout, middlewares=[authorize])

    def url(self, path: str) -> str:
        """Some servers live below a path of their own, which a session's base URL would lose."""
        return self.server.rstrip("/") + path


async def log_in(service_account_dir: Path = SERVICE_ACCOUNT_DIR) -> Login:
    """As the pod's service account or, outside a pod, as the kubeconfig's user."""
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        return _as_service_account(service_account_dir)
    return await _from_kubeconfig()


def _as_service_account(folder: Path) -> Login:
    async def authorization() -> str:
        return "Bearer " + (folder / "token").read_text().strip()

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    try:
        namespace = (folder / "namespace").read_text().strip()
        tls = ssl.create_default_context(cafile=folder / "ca.crt")
    except OSError as error:
        raise StartupError(f"no service account is mounted at {folder}: {error}") from error
    server = URL.build(scheme="https", host=host, port=int(port))
    return Login(str(server), namespace, tls, authorization)


async def _from_kubeconfig() -> Login:
    # Imported here: it takes most of a second and 40 MB, which no pod needs to spend.
    from kubernetes.aio import client, config

    settings = client.Configuration()
    try:
        await config.load_kube_config(client_configuration=settings)  # type: ignore[no-untyped-call]
        _, context = config.list_kube_config_contexts()  # type: ignore[no-untyped-call]
    except config.ConfigException as error:
        raise StartupError(f"no cluster to connect to (set KUBECONFIG): {error}") from error

    async def authorization() -> str | None:
        header: str | None = await settings.get_api_key_with_prefix("BearerToken")
        return header

    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return Login(settings.host, context["context"].get("namespace", "default"), tls, authorization)
