"""A FastAPI route that does nothing, served as Corral's are."""

import sys

import uvicorn
from fastapi import FastAPI

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False})


@app.get("/")
async def constant():
    return {"done": True}


uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", access_log=False, log_level="error")
