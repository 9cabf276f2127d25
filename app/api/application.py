"""The ASGI application and its OpenAPI document."""

from typing import Any

from fastapi import FastAPI

from app.api.google.errors import handle_errors
from app.api.native import disks, events, fleet, health, jobs, logs, own_task
from app.api.tpu.routes import tpu_routers
from app.services.registry import Services
from corral import __version__


class Application(FastAPI):
    def __init__(self, services: Services | None) -> None:
        """Without services it can only describe itself."""
        super().__init__(
            title="Corral",
            summary="Lease devices through the Cloud TPU API and queue jobs on them.",
            version=__version__,
            redoc_url=None,
            redirect_slashes=False,
            separate_input_output_schemas=False,
            swagger_ui_oauth2_redirect_url=None,
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.state.services = services
        handle_errors(self)
        # Routes are tried in order, so the busiest come first.
        others = (logs, own_task, fleet, disks, events, health)
        for router in (jobs.router, *tpu_routers(), *(module.router for module in others)):
            self.include_router(router)

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path in document["paths"].values():
            for operation in path.values():
                operation["security"] = [] if operation["tags"] == health.router.tags else [{"token": []}]
        return document
