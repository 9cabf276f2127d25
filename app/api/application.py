"""The ASGI application and its OpenAPI document."""

import warnings
from typing import Any

from fastapi import APIRouter, FastAPI
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.types import ASGIApp

from app.api.batchai import clusters
from app.api.batchai import jobs as batchai_jobs
from app.api.batchai.wire import PREFIX as BATCH_AI_PREFIX
from app.api.batchai.wire import arm_error
from app.api.determined import cluster, queue
from app.api.determined.wire import PREFIX as DETERMINED_PREFIX
from app.api.determined.wire import determined_error
from app.api.document import INTRODUCTION, finish_document
from app.api.google.errors import handle_errors
from app.api.http.cors import CorsMiddleware
from app.api.http.dispatch import DispatchMiddleware
from app.api.http.request_log import RequestIdMiddleware
from app.api.http.timing import TimingMiddleware
from app.api.native import (
    accounts,
    configuration,
    disks,
    emulator,
    events,
    files,
    health,
    hosts,
    interactive,
    jobs,
    logs,
    metrics,
    own_task,
    owners,
    pools,
    reservations,
    results,
    ssh,
    uploads,
    usage,
)
from app.api.native import queue as native_queue
from app.api.tpu.routes import tpu_routers
from app.services.registry import Services
from corral import __version__


class Application(FastAPI):
    """Corral's HTTP API: every router, the error handlers and the middleware."""

    def __init__(self, services: Services | None) -> None:
        """Without services, the application can only produce its OpenAPI document."""
        super().__init__(
            title="Corral",
            summary="Lease devices through the Cloud TPU API and queue jobs on them.",
            description=INTRODUCTION,
            version=__version__,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            separate_input_output_schemas=False,
            swagger_ui_oauth2_redirect_url=None,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.state.services = services
        handle_errors(self, {DETERMINED_PREFIX: determined_error, BATCH_AI_PREFIX: arm_error})
        routers = _routers()
        for router in routers:
            self.include_router(router)
        # Each middleware wraps those added before it. The dispatcher answers requests itself, so it must come first.
        self.add_middleware(DispatchMiddleware, routers=routers)
        self.add_middleware(TimingMiddleware)
        if services:
            self.add_middleware(CorsMiddleware, settings=services.settings)

    def build_middleware_stack(self) -> ASGIApp:
        # Starlette answers a bug from outside all added middleware, and that reply needs an id most of all.
        return RequestIdMiddleware(super().build_middleware_stack())

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            # FastAPI hides this warning about its own code too, but not for messages that are built only now.
            with warnings.catch_warnings(action="ignore", category=UnsupportedFieldAttributeWarning):
                finish_document(super().openapi())
        return super().openapi()


def _routers() -> list[APIRouter]:
    """Routes are tried in this order, so the busiest come first."""
    return [
        jobs.router,
        *tpu_routers(),
        logs.router,
        own_task.router,
        files.router,
        uploads.router,
        hosts.router,
        pools.router,
        native_queue.router,
        reservations.router,
        results.router,
        ssh.router,
        accounts.router,
        usage.router,
        disks.router,
        owners.router,
        events.router,
        metrics.router,
        health.router,
        configuration.router,
        interactive.router,
        emulator.router,
        queue.router,
        cluster.router,
        batchai_jobs.router,
        clusters.router,
        cluster.public_router,
        files.public_router,
    ]
