"""A plugin that serves the job's folder over HTTP while copies of the job's command run.

corral run --plugin file_server --custom '{"readers": 2}' -- 'curl -s $FILES_URL/README.md'
"""

from corral.plugins import BadSpec, Gang, LaunchPlan, Process, Request, Role, Seat


def plan(request: Request) -> LaunchPlan:
    readers = request.custom.get("readers", 1)
    if type(readers) is not int or readers < 1:
        raise BadSpec("should be a whole number from 1", "plugin.custom.readers")
    if not request.command:
        raise BadSpec("is required", "command")

    def server(seat: Seat, gang: Gang) -> Process:
        return Process(["python3", "-m", "http.server", "--bind", seat.address, str(seat.port)])

    def reader(seat: Seat, gang: Gang) -> Process:
        (files,) = gang.roles["server"]
        return Process(request.command, {"FILES_URL": f"http://{files.address}:{files.port}"})

    return LaunchPlan(
        [Role("server", 1, server, deciders=0), Role("reader", readers, reader, request.resources, after=["server"])]
    )
