"""Which pod template a Deployment gets now: the new one, or for the time being the one it has."""

from dataclasses import dataclass

from inferpool.pool import InferencePool
from inferpool_operator import marks
from inferpool_operator.children.deployment import is_rolled_out
from inferpool_operator.objects import Json, annotations_of, digest
from inferpool_operator.pod import template as pod_template
from inferpool_operator.settings import Settings


@dataclass(frozen=True)
class TemplateChoice:
    template: Json
    # For the Deployment itself.
    annotations: dict[str, str]
    # Differs from the template that the Deployment has.
    changes: bool = False
    # The chart has changed the workers, and other pools are rolling first.
    waits: bool = False


def choose(
    pool: InferencePool,
    settings: Settings,
    commit: str | None,
    deployment: Json | None,
    *,
    may_upgrade: bool,
) -> TemplateChoice:
    before = annotations_of(deployment["spec"]["template"]) if deployment else {}
    noted = annotations_of(deployment) if deployment else {}

    # The in-pod router's image is left out of the digest, and changes only along with something
    # else. Otherwise each upgrade of the operator would reload every large model.
    template = pod_template.build(pool, settings, commit, router_image="")
    fingerprint = digest(template)
    changes = fingerprint != before.get(marks.TEMPLATE_DIGEST)
    spec_is_same = before.get(marks.SPEC_DIGEST) == annotations_of(template)[marks.SPEC_DIGEST]
    if deployment and changes and spec_is_same and not may_upgrade:
        kept = {key: noted[key] for key in (marks.ROUTER_IMAGE, marks.UPGRADING) if key in noted}
        return TemplateChoice(deployment["spec"]["template"], kept, waits=True)

    annotations = {}
    if pool.spec.engine != "onnx":
        image = (not changes and noted.get(marks.ROUTER_IMAGE)) or settings.images.control
        template = pod_template.build(pool, settings, commit, image)
        annotations[marks.ROUTER_IMAGE] = image
    still_upgrading = deployment and marks.UPGRADING in noted and not is_rolled_out(deployment)
    if spec_is_same if changes else still_upgrading:
        annotations[marks.UPGRADING] = "true"

    annotations_of(template)[marks.TEMPLATE_DIGEST] = fingerprint
    if marks.RESTARTED_AT in before:
        annotations_of(template)[marks.RESTARTED_AT] = before[marks.RESTARTED_AT]
    return TemplateChoice(template, annotations, changes=changes and deployment is not None)
