"""The base of every request model: strict types, no unknown fields, and `null` means absent."""

from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from inferpool.errors import ApiError

_MOST_FIELDS = 256


def invalid(param: str | None, problem: str, code: str = "invalid_value") -> ApiError:
    message = f"{param}: {problem}" if param else problem
    return ApiError(400, message, param=param, code=code)


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            if len(data) > _MOST_FIELDS:  # each unknown one would cost an error of its own
                raise ValueError(f"has more than {_MOST_FIELDS} fields")
            return {key: value for key, value in data.items() if value is not None}
        return data

    def one_of(self, *aliases: str) -> Any:
        """The value given under any of these names, or None."""
        given = [name for name in aliases if name in self.model_fields_set]
        for name in given[1:]:
            if getattr(self, name) != getattr(self, given[0]):
                raise invalid(name, f"disagrees with its alias {given[0]}")
        return getattr(self, given[0]) if given else None


class History(Body):
    """What a server wrote earlier. It comes back with whatever keys an SDK added."""

    model_config = ConfigDict(extra="ignore")


def _refuse(value: Any) -> None:
    raise ValueError("is not supported by this model or this server")


def _refuse_unless_empty(value: Any) -> None:
    if value not in ([], {}):
        _refuse(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


# A field that SDKs can send, and that passes only when it asks for nothing.
Unsupported = Annotated[None, BeforeValidator(_refuse_unless_empty)]
Refused = Annotated[None, BeforeValidator(_refuse)]
# Lets a list be written as its only item.
OrSingle = BeforeValidator(_listed)

B = TypeVar("B", bound=BaseModel)
T = TypeVar("T")
# For every list in a request: checking stops at the first bad item, since each error is costly.
Many = Annotated[list[T], Field(fail_fast=True)]


def validate(model: type[B], data: Any) -> B:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # Of a union's complaints, the one that got deepest is about what the caller meant.
        # A wrong `type` explains the complaints beside it.
        problems = error.errors(include_input=False, include_url=False)
        paths = [_path(data, problem["loc"], problem["type"]) for problem in problems]
        related = (i for i, path in enumerate(paths) if path[:1] == paths[0][:1])
        chosen = max(related, key=lambda i: (len(paths[i]), paths[i][-1:] == ["type"]))
        param, problem = ".".join(paths[chosen]) or None, problems[chosen]
        if problem["type"] == "extra_forbidden":
            raise invalid(param, "is not a known field", "unknown_parameter") from None
        raise invalid(param, problem["msg"].removeprefix("Value error, ")) from None


def _path(data: Any, location: tuple[int | str, ...], problem: str) -> list[str]:
    """The steps of pydantic's location that exist in the data; the rest name union members."""
    path = []
    for step in location:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and data.get(step) is not None):
            path.append(str(step))
            data = data[step]
    return [*path, str(location[-1])] if problem == "missing" else path
