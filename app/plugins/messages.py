"""Reads a plugin's message. Flyte adds fields over time, so an unknown one is only a warning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from app.domain.errors import InvalidArgument, quoted, suggestion
from app.domain.jobs import Dependency
from app.domain.names import camel_case
from app.domain.validation import describe, key_error
from corral.plugins import LaunchPlan

Model = TypeVar("Model", bound=BaseModel)
_MOST_WARNINGS = 20


class PluginMessage(BaseModel):
    model_config = ConfigDict(alias_generator=camel_case, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        known = [each.alias or name for name, each in cls.model_fields.items()]
        seen = set()
        for key in given:
            if camel_case(key) in seen:
                raise key_error(key, "is given twice, in two spellings")
            seen.add(camel_case(key))
            if camel_case(key) not in known and info.context is not None and len(info.context) < _MOST_WARNINGS:
                info.context.append(f"plugin.custom: {quoted(key)} is ignored; {suggestion(key, known)}")
        return {camel_case(key): value for key, value in given.items() if value is not None}


@dataclass(frozen=True)
class Expansion:
    warnings: Sequence[str] = ()
    array: Mapping[str, Any] | None = None
    """Fields of the job's `array`."""
    after: Sequence[Dependency] = ()
    projects: Mapping[int, str] = field(default_factory=dict)
    """The project that each job in `after` is said to be in."""
    command: Sequence[str] | None = None
    """For a job that brings none, and then takes no slots."""
    plan: LaunchPlan | None = None


def read(model: type[Model], custom: Mapping[str, Any]) -> tuple[Model, list[str]]:
    warnings: list[str] = []
    try:
        return model.model_validate(custom, context=warnings), warnings
    except ValidationError as error:
        path, problem = describe(error.errors()[0])
        raise InvalidArgument(problem, field=f"plugin.custom.{path}".rstrip(".")) from None
