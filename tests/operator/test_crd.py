import pytest
from pydantic import ValidationError

from inferpool.pool_rules import SPEC_RULES
from inferpool_operator import crd
from scripts import pool_reference
from tests.operator.builders import pool_of
from tests.operator.specs import BAD_FIELDS, BROKEN_RULES, GOOD_SPECS
from tests.support import ROOT


@pytest.mark.parametrize("folder", ["crds", "charts/inferpool/files"])
def test_the_committed_definition_is_the_generated_one(folder):
    assert (ROOT / folder / "inferencepools.yaml").read_text() == crd.as_yaml(), "run `make crds`"


def fields(schema, path=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}{name}", field
        yield from fields(field, f"{path}{name}.")


SCHEMA = crd.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def test_every_field_has_a_description():
    assert [path for path, field in fields(SCHEMA) if not field.get("description")] == []


def test_the_committed_reference_is_the_generated_one():
    assert pool_reference.TARGET.read_text() == pool_reference.document(), "run `make docs`"


def test_every_rule_has_an_example():
    assert BROKEN_RULES.keys() == {rule.message for rule in SPEC_RULES}


@pytest.mark.parametrize(("message", "spec"), BROKEN_RULES.items())
def test_a_broken_rule_is_refused(message, spec):
    with pytest.raises(ValidationError) as refusal:
        pool_of(spec)
    assert message in refusal.value.errors()[0]["msg"]


@pytest.mark.parametrize(("field", "spec"), BAD_FIELDS.items())
def test_a_bad_field_is_refused(field, spec):
    with pytest.raises(ValidationError) as refusal:
        pool_of(spec)
    assert field in ".".join(map(str, refusal.value.errors()[0]["loc"]))


@pytest.mark.parametrize("spec", GOOD_SPECS.values())
def test_a_good_spec_is_read_unchanged(spec):
    assert pool_of(spec).spec.model_dump(by_alias=True, exclude_unset=True) == spec
