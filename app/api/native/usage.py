"""Routes that report the use of devices and of disk space."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated

from fastapi import Query, Response

from app.api.google.wire import Json, Message, omit_none, reply
from app.api.http.routing import Call, api_router
from app.domain.errors import InvalidArgument, quoted, suggestion
from app.domain.names import ANY
from app.scheduler.requests import DAY
from app.services.accounts.usage import EPOCH, GROUPS, UsageQuery
from app.support.clock import now

router = api_router("/v1/usage", "Usage")

_DEFAULT_DAYS = 30


class UsageRow(Message):
    """The use of devices by one group, as `groupBy` defines it."""

    month: str | None = None
    """Such as `2030-01`."""
    day: str | None = None
    pool: str | None = None
    account: str | None = None
    os_user: str | None = None
    """The account's current `osUser`, if it has one."""
    project: str | None = None
    device_hours: float
    idle_share: float | None = None
    """The share of the time that the devices were idle, of the time for which they gave readings."""
    starts: int
    wait_hours: float
    """Time in the queue. A wait is counted when the work starts."""


class OutsideUsageRow(Message):
    """The use of devices by processes that Corral did not start."""

    month: str | None = None
    day: str | None = None
    os_user: str
    """Empty for processes that the server cannot see."""
    device_hours: float


class Usage(Message):
    """The use of devices over a range of days."""

    usage: list[UsageRow]
    outside: list[OutsideUsageRow]


class DiskUsageRow(Message):
    """The space that one account takes in one project."""

    account: str
    project: str
    bytes: int


class DiskUsage(Message):
    """The space that is taken in the server's data folder."""

    disk: list[DiskUsageRow]


@router.get("/disk", response_model=DiskUsage)
async def get_disk_usage(call: Call, project: str = ANY, account: str = "") -> Response:
    """What logs, output folders, uploads, nodes' homes and disks take in the server's data folder now."""
    used = await call.services.disk_usage.report(call.caller, project, account)
    return reply({"disk": [{"account": owner, "project": name, "bytes": size} for (owner, name), size in used.items()]})


@router.get("", response_model=Usage)
async def get_usage(
    call: Call,
    start: Annotated[
        date | None, Query(alias="startDate", description="By default, the range is 30 days, or by month 12 months.")
    ] = None,
    end: Annotated[date | None, Query(alias="endDate", description="Included. Days are in UTC.")] = None,
    group_by: Annotated[
        str, Query(alias="groupBy", description="Any of month, day, pool, account and project, with commas.")
    ] = "day,account,project",
    project: str = ANY,
    account: str = "",
) -> Response:
    """Reports on the caller's projects, including work that is still running."""
    groups = list(dict.fromkeys(name.strip() for name in group_by.split(",")))
    if unknown := [name for name in groups if name not in GROUPS]:
        raise InvalidArgument(f"cannot hold {quoted(unknown[0])}; {suggestion(unknown[0], GROUPS)}", field="groupBy")
    last_day = (end - EPOCH).days if end else now() // DAY
    first_day = (start - EPOCH).days if start else _default_first_day(last_day, by_month="month" in groups)
    if first_day > last_day:
        default = "" if end else ", which is today unless you name another"
        raise InvalidArgument(f"the first day is after the last{default}", field="startDate")
    query = UsageQuery(first_day, last_day, group_by=groups, project=project, account=account)
    report = await call.services.usage.report(call.caller, query)
    rows = []
    for group_values, totals in report.rows.items():
        row = dict(zip(groups, group_values, strict=True)) | _totals_json(totals)
        if os_user := report.os_users.get(row.get("account", "")):
            row["osUser"] = os_user
        rows.append(row)
    outside = [
        omit_none(month=month, day=day, osUser=user, deviceHours=seconds / 3600)
        for (month, day, user), seconds in report.outside.items()
    ]
    return reply({"usage": rows, "outside": outside})


def _default_first_day(last_day: int, by_month: bool) -> int:
    """By month, the range starts on the first of a month, so that the oldest row is not just a part of one."""
    if not by_month:
        return last_day - _DEFAULT_DAYS + 1
    end = date.fromordinal(EPOCH.toordinal() + last_day)
    start = date(end.year, 1, 1) if end.month == 12 else date(max(end.year - 1, 1), end.month + 1, 1)
    return (start - EPOCH).days


def _totals_json(row: Mapping[str, float]) -> Json:
    return omit_none(
        deviceHours=row["device_seconds"] / 3600,
        idleShare=round(row["idle_seconds"] / row["sampled_seconds"], 4) if row["sampled_seconds"] else None,
        starts=round(row["waits"]),
        waitHours=row["wait_seconds"] / 3600,
    )
