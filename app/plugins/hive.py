"""Queries on HiveServer2. See `app.runners.hive`."""

from typing import Annotated, Any

from pydantic import Field

from app.plugins.flyte import Count
from app.plugins.messages import PluginMessage, read
from app.plugins.sql import statements_in
from app.plugins.support import choose_endpoint, not_installed, refuse_command, run_runner
from corral.plugins import BadSpec, LaunchPlan, Request, Role


class HiveQuery(PluginMessage):
    query: str = ""
    timeout_sec: Annotated[Count, Field(lt=2**32)] = 0
    retry_count: Annotated[Count, Field(le=1000)] = 0


class Collection(PluginMessage):
    queries: list[HiveQuery] = Field(default_factory=list)


class HiveJob(PluginMessage):
    cluster_label: str = ""
    tags: list[str] = Field(default_factory=list)
    query: HiveQuery | None = None
    query_collection: Collection = Collection()


def plan(request: Request) -> LaunchPlan:
    job, warnings = read(HiveJob, request.custom)
    refuse_command(request, "query.query")
    queries = [
        _query(each, f"queryCollection.queries[{place}]", f"result-{place}")
        for place, each in enumerate(job.query_collection.queries)
    ]
    # flytekit once sent the same query in both fields.
    if not queries or (job.query and job.query.query and job.query not in job.query_collection.queries):
        queries.insert(0, _query(job.query or HiveQuery(), "query", "result"))
    endpoint = choose_endpoint(request, "hive", job.cluster_label, "clusterLabel")
    settings = {"url": endpoint.url, "user": endpoint.user or request.account, "tags": job.tags, "queries": queries}
    role = Role("query", 1, lambda seat, _: run_runner(seat, "python3", "hive", settings))
    return LaunchPlan([role], job_type="EXTERNAL", warnings=warnings, missing=not_installed("impala", "impyla"))


def _query(query: HiveQuery, field: str, output: str) -> dict[str, Any]:
    if not (statements := statements_in(query.query, backslashes=True)):
        raise BadSpec("is required", f"plugin.custom.{field}.query")
    return {"statements": statements, "timeout": query.timeout_sec, "retries": query.retry_count, "output": output}
