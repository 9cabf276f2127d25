"""Flyte's Waitable: a job that waits for another.

With a command it runs that whatever the other's outcome, as Flyte did. With none, it ends as the other did.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import StringConstraints

from app.domain.jobs import EndReason, Job, PluginSpec
from app.domain.names import camel_case
from app.domain.states import JobState
from app.plugins.messages import Expansion, PluginMessage, read

TYPE = "waitable"


class Execution(PluginMessage):
    model_config = PluginMessage.model_config | {"coerce_numbers_to_str": True}

    project: str = ""
    domain: str = ""
    org: str = ""
    name: Annotated[str, StringConstraints(pattern=r"^[0-9]{1,18}$")]
    """A job's id."""


class Waitable(PluginMessage):
    wf_exec_id: Execution
    phase: str | int = ""
    workflow_id: str = ""


def expand(custom: Mapping[str, Any], has_command: bool) -> Expansion:
    message, warnings = read(Waitable, custom)
    job_id, project = int(message.wf_exec_id.name), message.wf_exec_id.project
    after = [(job_id, "ENDED" if has_command else "SUCCEEDED")]
    return Expansion(warnings, after=after, projects={job_id: project} if project else {}, command=["true"])


def following(plugin: PluginSpec, jobs: Mapping[int, Job]) -> PluginSpec:
    """With the phase of the job that it names, if that is one of these."""
    if plugin.type == TYPE:
        execution = next(value for key, value in plugin.custom.items() if camel_case(key) == "wfExecId" and value)
        if job := jobs.get(int(execution["name"])):
            return PluginSpec(TYPE, {**plugin.custom, "phase": _phase(job)})
    return plugin


def _phase(job: Job) -> str:
    if job.state is JobState.CANCELLED:
        return "ABORTED"
    if job.state is JobState.FAILED and job.end_reason is EndReason.TIME_LIMIT:
        return "TIMED_OUT"
    if job.state is JobState.STOPPING and job.end_reason and not (job.end_reason.gives_way or job.end_reason.blameless):
        return {"CANCELLED": "ABORTING", "FAILED": "FAILING", "SUCCEEDED": "SUCCEEDING"}[job.end_reason.final_state]
    return "RUNNING" if job.state is JobState.STOPPING else job.state.value
