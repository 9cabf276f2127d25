"""Update masks (AIP-134), applied to a resource's JSON form."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from app.api.google.wire import Json
from app.domain.errors import InvalidArgument, quoted, suggestion
from app.domain.names import camel_case

Path = tuple[str, ...]


@dataclass(frozen=True)
class MaskRules:
    model: type[BaseModel]
    mutable: Sequence[str]
    """Dotted paths. Any other field may be sent only unchanged."""
    output_only: frozenset[str]

    def read(self, mask: str, given: Json) -> list[Path]:
        """No mask means every field that the body sets; `*` adds every mutable one."""
        names = [name.strip() for name in mask.split(",")] if mask.strip() else []
        if names == ["*"]:
            return [*_populated(given, self.model), *(tuple(name.split(".")) for name in self.mutable)]
        paths = [self._checked(name) for name in names] or _populated(given, self.model)
        return [path for path in paths if path[0] not in self.output_only]

    def apply(self, paths: Sequence[Path], current: Json, given: Json) -> Json:
        """A masked field that the body leaves out is cleared. Lists and maps are replaced whole."""
        updated = copy.deepcopy(current)
        for path in paths:
            _put(updated, path, value_at(given, path))
        result, rest = copy.deepcopy(current), copy.deepcopy(updated)
        for path in (tuple(name.split(".")) for name in self.mutable):
            _put(result, path, value_at(updated, path))
            _put(rest, path, value_at(current, path))
        for name in {*current, *rest}:
            if _without_defaults(rest.get(name)) != _without_defaults(current.get(name)):
                raise InvalidArgument(f"cannot be changed; these can: {', '.join(self.mutable)}", field=name)
        return result

    def _checked(self, name: str) -> Path:
        path: list[str] = []
        kind: Any = self.model
        parts = name.split(".")
        for index, part in enumerate(parts):
            if get_origin(kind) is dict and (key := ".".join(parts[index:]).strip("`")):
                return (*path, key)
            fields = _fields(kind)
            if camel_case(part) not in fields:
                hint = suggestion(camel_case(part), fields) if fields else f"{'.'.join(path)} has no fields"
                raise InvalidArgument(f"unknown field {quoted(name)}; {hint}", field="updateMask")
            path.append(camel_case(part))
            kind = fields[path[-1]]
        return tuple(path)


def _fields(kind: Any) -> dict[str, Any]:
    """A message's field types by JSON name, with `| None` removed. Empty for anything else."""
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return {}
    return {
        info.alias or name: get_args(info.annotation)[0] if type(None) in get_args(info.annotation) else info.annotation
        for name, info in kind.model_fields.items()
    }


def _populated(message: Json, kind: Any) -> list[Path]:
    def walk() -> Iterator[Path]:
        for name, inner in _fields(kind).items():
            if _fields(inner) and name in message:
                yield from ((name, *path) for path in _populated(message[name], inner))
            elif _without_defaults(message.get(name)):
                yield (name,)

    return list(walk())


def value_at(message: Json, path: Path) -> Any:
    value: Any = message
    for part in path:
        value = value.get(part) if isinstance(value, dict) else None
    return copy.deepcopy(value)


def _put(message: Json, path: Path, value: Any) -> None:
    for part in path[:-1]:
        if part not in message and value is None:
            return
        message = message.setdefault(part, {})
    if value is None:
        message.pop(path[-1], None)
    else:
        message[path[-1]] = value


def _without_defaults(value: Any) -> Any:
    """In protobuf's JSON, `false`, `""` and `{}` mean the same as leaving a field out."""
    if isinstance(value, dict):
        value = {name: inner for name, item in value.items() if (inner := _without_defaults(item)) is not None}
    elif isinstance(value, list):
        value = [_without_defaults(item) for item in value]
    return value or None
