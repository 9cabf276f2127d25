"""Which hosts and device groups a shape may use."""

import dataclasses
import functools
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from app.domain.filters import Comparison, parse_filter
from app.domain.hosts import Host, Shape, family_of, slice_of
from app.domain.queries import COMPARATORS, holds
from app.domain.units import parse_size
from app.scheduler.requests import Demand
from corral.devices import Attribute, DeviceGroup

_parsed = functools.lru_cache(maxsize=1024)(parse_filter)
_PREFIXES = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIXED = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([mkMG]?)(W|Hz|B/s)")


Span = tuple[str, ...]
"""Names the hosts that one gang may spread over: those with one device model and, for TPUs, in one slice."""


class Option(NamedTuple):
    """A way to run a task on a host."""

    span: Span
    group: DeviceGroup | None
    ids: frozenset[str]


class Catalog:
    """What depends only on the inventory, worked out once for each kind of request."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self._hosts: dict[str, list[Host]] = {}
        for host in hosts:
            self._hosts.setdefault(host.pool, []).append(host)
        self.pools = list(self._hosts)
        self._options = functools.lru_cache(maxsize=256)(self._find_options)
        self.contested = functools.lru_cache(maxsize=256)(self._find_contested)
        self.notes: dict[Hashable, Any] = {}

    def hosts(self, shape: Shape) -> list[Host]:
        return [host for host in self._hosts.get(shape.pool, ()) if not shape.hosts or host.name in shape.hosts]

    def options(self, shape: Shape) -> Mapping[str, Sequence[Option]]:
        """By host, in the hosts' order."""
        return self._options(
            shape.pool, shape.slots > 0, shape.model, shape.family, shape.filter, shape.hosts, shape.span
        )

    def variants(self, parts: Sequence[Shape]) -> Sequence[Sequence[Shape]]:
        """The ways to keep one job's parts on one device model. Placed one by one, they could differ."""
        if len(parts) < 2 or len(joined := [part for part in parts if part.joined and part.slots]) < 2:
            return [parts]
        spans = dict.fromkeys(option.span for options in self.options(joined[0]).values() for option in options)
        return [[dataclasses.replace(part, span=span) if part.slots else part for part in parts] for span in spans]

    def _find_options(
        self, pool: str, slots: bool, model: str, family: str, filter: str, hosts: tuple[str, ...], span: Span
    ) -> Mapping[str, Sequence[Option]]:
        shape, found = Shape(pool, model=model, family=family, filter=filter, hosts=hosts), {}
        for host in self.hosts(shape):
            groups = eligible_groups(host, shape)
            options = (_option(host, group) for group in groups)
            if slots and (wanted := [option for option in options if span in ((), option.span)]):
                found[host.name] = wanted
            # With no slots, a model or filter still says which kind of host is wanted.
            elif not slots and (groups or not (model or filter)):
                found[host.name] = [Option((), None, frozenset())]
        return found

    def _find_contested(self, demand: Demand) -> frozenset[tuple[str, Hashable]]:
        """All that the demand could take some of. Two with none of it in common cannot delay each other."""
        return frozenset(
            (host, what)
            for part in demand.parts
            for host, options in self.options(part).items()
            for what in (
                *(option.span for option in options),
                "cpus" * bool(part.millicpus),
                "memory" * bool(part.memory),
            )
            if what != ""
        )


def eligible_groups(host: Host, shape: Shape) -> list[DeviceGroup]:
    return [group for group in host.groups if _suits(group, shape)]


def _option(host: Host, group: DeviceGroup) -> Option:
    within = [slice_of(group) or host.name] if group.device_type == "tpu" else []
    return Option((group.vendor, group.device_name, *within), group, frozenset(device.id for device in group.devices))


def _suits(group: DeviceGroup, shape: Shape) -> bool:
    if shape.family and family_of(group) != shape.family:
        return False
    if shape.model and shape.model.lower() not in group.device_name.lower() and shape.model.lower() != family_of(group):
        return False
    return not shape.filter or holds(_parsed(shape.filter), lambda test: _passes(group, test))


def _passes(group: DeviceGroup, test: Comparison) -> bool:
    if test.operator == "!=":
        return not _passes(group, Comparison(test.field, "=", test.value))
    named = {"vendor": group.vendor, "type": group.device_type, "name": group.device_name}
    attribute = group.attributes.get(test.field) or (Attribute(named[test.field]) if test.field in named else None)
    if attribute is None:
        return False
    if test.operator == ":":
        return test.value == "*" or test.value.lower() in str(attribute.value).lower()
    if isinstance(attribute.value, bool | str):
        return bool(COMPARATORS[test.operator](str(attribute.value).lower(), test.value.lower()))
    wanted = _in_unit(test.value, attribute.unit)
    return wanted is not None and bool(COMPARATORS[test.operator](attribute.value, wanted))


def _in_unit(text: str, unit: str) -> float | None:
    """`40Gi` as a number of MiB, `300W` as a number of W. A bare number is already in the unit."""
    try:
        return float(text.removesuffix(unit))
    except ValueError:
        pass
    if (given := _PREFIXED.fullmatch(text)) and (own := _PREFIXED.fullmatch(f"1{unit}")) and given[3] == own[3]:
        return float(given[1]) * _PREFIXES[given[2]] / _PREFIXES[own[2]]
    try:
        return parse_size(text) / parse_size(f"1{unit}")
    except ValueError:
        return None
