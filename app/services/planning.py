"""Applies a plugin's launch plan to a job's spec."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from app.domain.errors import InvalidArgument
from app.domain.jobs import Job, JobSpec
from app.domain.roles import RoleSpec
from app.plugins.registry import Plugins, blaming, roles_of
from app.plugins.seating import examples_of
from corral.plugins import LaunchPlan, Process


class PlannedRole(NamedTuple):
    role: RoleSpec
    after: Sequence[str]
    process: Process


def with_roles(spec: JobSpec, plan: LaunchPlan) -> JobSpec:
    roles = roles_of(plan)
    if spec.replicas not in (1, tasks := sum(role.replicas for role in roles)):
        raise InvalidArgument(f"conflicts with the plugin, which makes {tasks} tasks; leave it out", field="replicas")
    slots = spec.slots if spec.slots_given else max(role.slots for role in roles)
    return dataclasses.replace(spec, roles=roles, replicas=tasks, slots=slots)


def with_defaults(spec: JobSpec, plan: LaunchPlan) -> JobSpec:
    if both := plan.secrets.keys() & {*spec.env, *spec.secret_names}:
        raise InvalidArgument(f"sets {min(both)}, and so does the job; give it once", field="plugin.custom")
    return dataclasses.replace(
        spec,
        time_limit=spec.time_limit or plan.time_limit,
        max_retries=spec.max_retries or plan.max_retries,
        secret_names=sorted({*spec.secret_names, *plan.secrets}),
    )


def preview(plugins: Plugins, job: Job) -> list[PlannedRole]:
    spec = job.spec
    if not (spec.roles and job.plugin):
        role = RoleSpec("main", spec.replicas, spec.slots, spec.millicpus, spec.memory, spec.replicas, 0)
        return [PlannedRole(role, (), Process(spec.argv))]
    plan = plugins.plan(job.plugin, spec, job.account)
    with blaming(job.plugin.type):
        after, processes = {role.name: role.after for role in plan.roles}, examples_of(plan)
    return [PlannedRole(role, after[role.name], processes[role.name]) for role in spec.roles]
