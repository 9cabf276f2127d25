"""Accounts, their tokens, and their roles in projects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from app.domain.errors import InvalidArgument, quoted
from app.domain.units import Micros

ADMIN = "admin"
VIEWER, MEMBER = "VIEWER", "MEMBER"
SERVICE_PREFIX = "service-"
SERVICE_DOMAIN = "@corral.internal"


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    create_time: Micros = 0
    admin: bool = False
    disabled: bool = False
    os_user: str = ""
    max_slots: int | None = None
    projects: Mapping[str, str] = field(default_factory=dict)
    """Its role in each."""


@dataclass(frozen=True, slots=True)
class Token:
    hash: str
    account: str
    name: str
    description: str
    create_time: Micros
    expire_time: Micros | None = None


@dataclass(frozen=True, slots=True)
class Project:
    name: str
    create_time: Micros
    max_slots: int | None = None


def check_account_id(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?", name):
        problem = "is not valid; use up to 63 lowercase letters, digits and inner '.', '_' and '-'"
        raise InvalidArgument(f"{quoted(name)} {problem}", field="accountId")
    if name == "corral" or name.startswith((SERVICE_PREFIX, "corral-")):
        raise InvalidArgument(f"{quoted(name)} is kept for Corral and for projects' own accounts", field="accountId")
    return name
