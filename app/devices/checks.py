"""Holds what a backend returns to the seam's types, so that nonsense stops here."""

import dataclasses
import functools
import math
import re
import types
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from corral.devices import DeviceGroup, DeviceGroupStats, Reservation

_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")
_DEVICE_ID = re.compile(r"[^\s,]{1,256}")
_LATEST_TIME = 2**33

_Copier = Callable[[Any], Any]


class Nonsense(Exception):
    pass


def checked_groups(given: object) -> list[DeviceGroup]:
    groups: list[DeviceGroup] = [group for group in _copier(Sequence[DeviceGroup])(given) if group.devices]
    for device_id, count in Counter(device.id for group in groups for device in group.devices).items():
        if count > 1 or not _DEVICE_ID.fullmatch(device_id):
            raise Nonsense(f"the device id {device_id[:80]!r} is repeated, empty, or holds a space or a comma")
    if not all(group.device_name for group in groups):
        raise Nonsense("a group has no device_name")
    return groups


def checked_stats(given: object) -> list[DeviceGroupStats]:
    groups: list[DeviceGroupStats] = _copier(Sequence[DeviceGroupStats])(given)
    if not all(0 <= each.timestamp < _LATEST_TIME for group in groups for each in group.instance_stats.values()):
        raise Nonsense("a timestamp is not in seconds since the epoch")
    return groups


def checked_reservation(given: object) -> Reservation:
    reservation: Reservation = _copier(Reservation)(given)
    if bad := [name for name in reservation.envs if not name or "=" in name]:
        raise Nonsense(f"{bad[0][:80]!r} is not a variable's name")
    return reservation


@functools.cache
def _copier(kind: Any) -> _Copier:
    """Checks a value while copying it, so that the backend cannot change it afterwards."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _record_copier(kind)
    if origin is Mapping:
        key, item = map(_copier, parts)
        return lambda value: {key(k): item(v) for k, v in _expect(value, Mapping).items()}
    if origin is Sequence:
        item = _copier(parts[0])
        return lambda value: [item(each) for each in _expect(value, (list, tuple))]
    if origin is tuple:
        items = [*map(_copier, parts)]
        return lambda value: tuple(item(each) for item, each in zip(items, _expect(value, tuple), strict=True))
    choices = parts if origin in (types.UnionType, typing.Union) else (kind,)
    if all(choice in (bool, int, float, str, types.NoneType) for choice in choices):
        return functools.partial(_scalar, (*choices, int) if float in choices else choices)
    inner = _copier(choices[0])
    return lambda value: None if value is None else inner(value)


def _record_copier(kind: Any) -> _Copier:
    # Looked up at the first call, since a record can hold its own kind.
    fields = functools.cache(lambda: [(name, _copier(each)) for name, each in typing.get_type_hints(kind).items()])

    def copy(value: Any) -> Any:
        _expect(value, kind)
        values = []
        for name, copier in fields():
            try:
                values.append(copier(getattr(value, name)))
            except Nonsense as error:
                raise Nonsense(f"{kind.__name__}.{name}: {error}") from None
        return kind(*values)

    return copy


def _expect(value: Any, kinds: Any) -> Any:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in (kinds if isinstance(kinds, tuple) else (kinds,)))
        raise Nonsense(f"{type(value).__name__} where {wanted} should be")
    return value


def _scalar(kinds: tuple[type, ...], value: Any) -> Any:
    if type(value) not in kinds:
        # A subclass, such as numpy's float, becomes the plain type.
        _expect(value, kinds)
        value = next(kind for kind in kinds if isinstance(value, kind))(value)
    if isinstance(value, str):
        if _UNPRINTABLE.search(value):
            raise Nonsense("text that holds a NUL or is not valid Unicode")
    elif value is not None and not (abs(value) < 2**64 and math.isfinite(value)):
        raise Nonsense("a number that is not finite, or is too large")
    return value
