"""Whether a long queue or a long history slows anything down."""

import contextlib
import statistics
import time
import urllib.parse

from benchmarks.peers.ours import Corral
from benchmarks.rig import JOBS, SLOTS, Client, Figure, median_ms, peak_mb, timed
from benchmarks.timings import handover
from tests.harness.cloning import clone_job
from tests.harness.server import Server

_ROUNDS = 5
_FILTERS = ("state = {state}", "labels.team = rare", "state = FAILED")


def growth(folder, new_database_url):
    """Each figure is the larger installation's, beside the smaller one's."""
    for state, sizes in (("QUEUED", (10**4, 10**5)), ("SUCCEEDED", (10**5, 10**6))):
        title = f"{sizes[0]:,} to {sizes[1]:,} {'waiting' if state == 'QUEUED' else 'finished'}"
        with contextlib.ExitStack() as cleanup:
            servers = [
                Server(folder / f"{state}-{size}", f"cpu-{SLOTS}", database_url=new_database_url()) for size in sizes
            ]
            for server, size in zip(servers, sizes, strict=True):
                _fill(server, state, size)
                cleanup.callback(server.stop)
            # In turns, since the machine's speed drifts.
            rounds = [[_measure(server, state, folder) for server in servers] for _ in range(_ROUNDS)]
            for name in rounds[0][0]:
                small, large = (statistics.median(each[side][name] for each in rounds) for side in (0, 1))
                yield Figure(f"{title}: {name}", large, "ms", small, at_most=small * 1.5)
            if state == "QUEUED":
                small, large = (peak_mb(server.pid) for server in servers)
                yield Figure(f"{title}: the server's peak memory", large, "MB", small, at_most=400)
                small, large = (statistics.median(_restart(server) for _ in range(3)) for server in servers)
                yield Figure(f"{title}: from a kill to serving again", large, "s", small, at_most=5)


def _fill(server, state, size):
    """The oldest jobs are the rare ones, which a search along the ids would come to last."""
    client = Client(server.start())
    for _ in range(100):
        client.call("POST", f"/v1/{client.submit(['false'], labels={'team': 'rare'})['name']}:wait")
    if state == "QUEUED":
        client.call("POST", "/v1/pools/local:pause")
    # They stand behind the jobs that are timed, and could start in any gap that those left.
    model = client.submit(
        ["sleep", "3600" if state == "QUEUED" else "0"], priority=-1, labels={"team": "common"}, preemptible=True
    )
    if state != "QUEUED":
        client.wait(model)
    server.stop()
    clone_job(server, model, size - 1)
    Client(server.start()).call("POST", "/v1/pools/local:resume")


def _measure(server, state, folder):
    client, made = Client(server), []
    found = {"hand-over": handover(Corral(server), folder)}
    time.sleep(0.3)
    blocker = client.submit(["sleep", "3600"], SLOTS)
    time.sleep(0.3)
    found["submit"] = median_ms([timed(lambda: made.append(client.submit(["true"], priority=-1))) for _ in range(50)])
    found["get"] = median_ms([timed(lambda job=job: client.call("GET", f"/v1/{job['name']}")) for job in made])
    for text in (each.format(state=state) for each in _FILTERS):
        path = f"{JOBS}?pageSize=100&filter={urllib.parse.quote(text)}"
        found[f"first page of `{text}`"] = median_ms(
            [timed(lambda path=path: client.call("GET", path)) for _ in range(20)]
        )
    for job in [*made, blocker]:
        client.call("POST", f"/v1/{job['name']}:cancel")
    return found


def _restart(server):
    server.kill()
    return timed(lambda: Client(server.start()).submit(["true"], priority=-1))
