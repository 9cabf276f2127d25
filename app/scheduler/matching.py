"""Which hosts and device groups a shape may use."""

import functools
import re

from app.domain.filters import Comparison, parse_filter
from app.domain.hosts import Shape, family_of
from app.domain.queries import COMPARATORS, holds
from app.domain.units import parse_size
from app.scheduler.cluster import Cluster, HostUse
from corral.devices import Attribute, DeviceGroup

_parsed = functools.lru_cache(maxsize=1024)(parse_filter)
_PREFIXES = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIXED = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([mkMG]?)(W|Hz|B/s)")


def eligible_hosts(cluster: Cluster, shape: Shape) -> list[HostUse]:
    return [use for use in cluster.in_pool(shape.pool) if not shape.hosts or use.host.name in shape.hosts]


def eligible_groups(use: HostUse, shape: Shape) -> list[DeviceGroup]:
    return [group for group in use.host.groups if _suits(group, shape)]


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
