"""Each workload yields figures, with those of a bare process start from the same run where one compares."""

import asyncio
import random
import subprocess
import threading
import time

from app.services.accounts.access import authorize_project
from app.services.accounts.authentication import Authenticator
from app.services.accounts.service import AccountService
from app.services.subscriptions import Subscriptions
from app.store.db.database import Database
from app.store.db.drivers import choose_driver
from app.store.repositories.accounts import installation_id
from benchmarks.dashboard_logs import dashboard_logs
from benchmarks.grids import grids
from benchmarks.isolation import isolation
from benchmarks.rig import SLOTS, Client, Figure, Stamps, children_of, cpu_seconds, median_ms, resident_mb, timed
from benchmarks.sampling import sampling
from benchmarks.scheduling import replay, scheduler_pass
from benchmarks.slurm_commands import slurm_commands
from benchmarks.transfers import transfers
from tests.harness.browser import chromium


def idle(server, folder):
    pids = (server.pid, server.supervisor_pid)
    before = sum(map(cpu_seconds, pids))
    elapsed = timed(lambda: time.sleep(10))
    yield Figure(
        "Idle CPU, server and supervisor", 100 * (sum(map(cpu_seconds, pids)) - before) / elapsed, "%", at_most=1
    )
    yield Figure("Idle memory, server and supervisor", sum(map(resident_mb, pids)), "MB", at_most=150)
    others = children_of(server.pid) - set(pids)
    yield Figure("Idle memory, the helper that opens users' paths", sum(map(resident_mb, others)), "MB")


def _start_delay(folder, run):
    stamps, asked, pauses = Stamps(folder), [], random.Random(1)
    for _ in range(30):
        time.sleep(pauses.uniform(0.02, 0.12))
        asked.append(time.time())
        run(stamps.command)
    return median_ms([began - at for at, began in zip(asked, stamps.seconds(30), strict=True)])


def gang_start(server, folder):
    client, ours, bare = Client(server), [], []
    for _ in range(30):
        stamps, asked = Stamps(folder), time.time()
        job = client.submit(stamps.command, plugin={"type": "pytorch", "custom": {"workers": 3}})
        time.sleep(0.06)
        client.wait(job)
        ours.append(stamps.seconds(4)[-1] - asked)
        stamps, asked = Stamps(folder), time.time()
        for process in [subprocess.Popen(stamps.command) for _ in range(4)]:
            process.wait()
        bare.append(stamps.seconds(4)[-1] - asked)
    yield Figure("Submit to the last of four PyTorch ranks' start", median_ms(ours), "ms", median_ms(bare), at_most=50)


def node_ready(server, folder):
    client, nodes, times = Client(server), "/v2/projects/bench/locations/local/nodes", []
    body = {"acceleratorType": f"cpu-{SLOTS}", "runtimeVersion": "host", "metadata": {"startup-script": "true"}}
    for _ in range(20):
        times.append(timed(lambda: client.finish(client.call("POST", nodes + "?nodeId=n", body))))
        client.finish(client.call("DELETE", nodes + "/n"))
    yield Figure("Create to a READY node", median_ms(times), "ms", at_most=100)


def large_array(server, folder):
    client = Client(server)
    blocker, jobs = client.submit(["sleep", "3600"], SLOTS), []
    times = [timed(lambda: jobs.append(client.submit(["true"], array={"size": 10**6}))) for _ in range(10)]
    yield Figure("Accepting an array of a million", median_ms(times), "ms", at_most=100)
    for each in [*jobs, blocker]:
        client.call("POST", f"/v1/{each['name']}:cancel")


def estimates(server, folder):
    """A reader asks without pause for an estimate that the forecast never reaches."""
    client, reader, reading = Client(server), Client(server), threading.Event()
    jobs = [client.submit(["sleep", "3600"], SLOTS - 1, timeLimit="1h")]
    jobs += [client.submit(["true"], 2, timeLimit="1m", array={"size": size}) for size in (10**6, 1)]

    def read():
        while reading.is_set():
            reader.call("GET", f"/v1/{jobs[-1]['name']}")

    def through_corral(command):
        client.submit(command, timeLimit="10s")

    alone = _start_delay(folder, through_corral)
    reading.set()
    (thread := threading.Thread(target=read)).start()
    yield Figure(
        "Submit to process start while estimates are made",
        _start_delay(folder, through_corral),
        "ms",
        alone,
        at_most=20,
    )
    reading.clear()
    thread.join()
    for each in reversed(jobs):
        client.call("POST", f"/v1/{each['name']}:cancel")


def token_check(server, folder):
    """In this process, since it is too little to show through HTTP."""

    async def measure():
        database = Database(choose_driver(None, folder / "tokens.db"))
        await database.open()
        await database.write("", installation_id)
        service = AccountService(database, None, Authenticator(database, Subscriptions(1), None, lambda: None, {}))
        await service.install_folder_token(server.token)
        began = time.perf_counter()
        for _ in range(100_000):
            authorize_project(await service.authenticate(server.token), "bench")
        await database.close()
        return (time.perf_counter() - began) * 10

    yield Figure("Checking a token and a role", asyncio.run(measure()), "µs", at_most=50)


def long_queue(server, folder):
    client = Client(server)
    client.submit(["sleep", "3600"], SLOTS)
    for _ in range(10_000):
        client.submit(["true"])
    listing = [timed(lambda: server.cli("queue")) for _ in range(9)]
    yield Figure("`corral queue`, 10,000 waiting", median_ms(listing), "ms", at_most=400)
    yield Figure("Dashboard's first paint of the queue, 10,000 waiting", _first_paint(server), "ms", at_most=1000)
    client.cancel_all()


def _first_paint(server):
    with chromium() as browser:
        times = []
        for _ in range(5):
            page = browser.new_context().new_page()
            page.goto(server.cli("dashboard", "--no-browser").stdout.strip())
            page.wait_for_selector("main h1")
            page.goto("about:blank")
            times.append(
                timed(lambda page=page: (page.goto(f"{server.url}/#/queue"), page.wait_for_selector(".jobs tr")))
            )
            page.context.close()
    return median_ms(times)


WORKLOADS = {
    each.__name__: each
    for each in (
        idle,
        sampling,
        isolation,
        gang_start,
        node_ready,
        large_array,
        estimates,
        token_check,
        transfers,
        long_queue,
        scheduler_pass,
        replay,
        slurm_commands,
        grids,
        dashboard_logs,
    )
}
