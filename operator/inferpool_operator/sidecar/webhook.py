"""The admission webhook. The chart sends it only pods that carry the sidecar label."""

import base64

import msgspec
from aiohttp import web

from inferpool_operator.objects import Json
from inferpool_operator.settings import Settings, Sidecar
from inferpool_operator.sidecar.injection import CannotInject, patch_for

# An admission review holds the pod, and the API server stores objects of up to 1.5 MB.
_MAX_REVIEW_BYTES = 4 << 20


class _Request(msgspec.Struct):
    uid: str
    object: Json


class _Review(msgspec.Struct):
    request: _Request


def _verdict(pod: Json, settings: Settings, sidecar: Sidecar) -> Json:
    try:
        patch = msgspec.json.encode(patch_for(pod, settings, sidecar))
    except CannotInject as error:
        return {"allowed": False, "status": {"code": 400, "message": str(error)}}
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}


def application(settings: Settings, sidecar: Sidecar) -> web.Application:
    async def inject(request: web.Request) -> web.Response:
        try:
            asked = msgspec.json.decode(await request.read(), type=_Review).request
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        response = {"uid": asked.uid, **_verdict(asked.object, settings, sidecar)}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": response})

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/inject", inject)
    return app
