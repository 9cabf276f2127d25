"""Each workload yields figures, with those of a bare process start from the same run where one compares."""

import asyncio
import random
import subprocess
import threading
import time

from app.services.access import authorize_project
from app.services.accounts import AccountService
from app.services.watches import Watches
from app.store.accounts import installation_id
from app.store.database import Database
from app.store.drivers import choose_driver
from benchmarks.rig import JOBS, SLOTS, Client, Figure, Stamps, cpu_seconds, median_ms, resident_mb, timed
from benchmarks.sampling import sampling
from benchmarks.scheduling import scheduler_pass
from benchmarks.transfers import transfers


def idle(server, folder):
    pids = (server.pid, server.supervisor_pid)
    before = sum(map(cpu_seconds, pids))
    elapsed = timed(lambda: time.sleep(10))
    yield Figure(
        "Idle CPU, server and supervisor", 100 * (sum(map(cpu_seconds, pids)) - before) / elapsed, "%", at_most=1
    )
    yield Figure("Idle memory, server and supervisor", sum(map(resident_mb, pids)), "MB", at_most=150)


def _start_delay(folder, run):
    stamps, asked, pauses = Stamps(folder), [], random.Random(1)
    for _ in range(30):
        time.sleep(pauses.uniform(0.02, 0.12))
        asked.append(time.time())
        run(stamps.command)
    return median_ms([began - at for at, began in zip(asked, stamps.seconds(30), strict=True)])


def latency(server, folder):
    client = Client(server)

    def through_corral(command):
        job = client.submit(command)
        # Asking at once would compete with the start that is being timed.
        time.sleep(0.03)
        client.wait(job)

    ours, bare = (_start_delay(folder, run) for run in (through_corral, subprocess.run))
    yield Figure("Submit to process start", ours, "ms", bare, at_most=20)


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


def _xargs_rate(folder, count):
    command = ["xargs", f"-P{SLOTS}", "-n1", *Stamps(folder).command]
    return count / timed(lambda: subprocess.run(command, input=b"x\n" * count, check=True))


def throughput(server, folder):
    client = Client(server)
    for count in (500, 2000):
        stamps, began = Stamps(folder), time.time()
        jobs = [client.submit(stamps.command) for _ in range(count)]
        submitted = time.time()
        rate = count / (stamps.seconds(count)[-1] - began)
        client.wait(jobs[-1])
        yield Figure(f"{count:,} separate jobs, submitted", count / (submitted - began), "/s")
        yield Figure(f"{count:,} separate jobs, run", rate, "/s", _xargs_rate(folder, count))


def handover(server, folder):
    client, lengths = Client(server), random.Random(2)

    def measure(run_all):
        stamps = Stamps(folder)
        run_all(
            [
                ["/bin/sh", "-c", f"{stamps.line}; sleep {lengths.uniform(0.1, 0.2):.3f}; {stamps.line}"]
                for _ in range(21)
            ]
        )
        times = stamps.seconds(42)
        return median_ms([start - end for end, start in zip(times[1::2], times[2::2], strict=False)])

    ours = measure(lambda commands: client.wait([client.submit(each, SLOTS) for each in commands].pop()))
    bare = measure(lambda commands: [subprocess.run(each) for each in commands])
    yield Figure("One job's exit to the next one's start", ours, "ms", bare)


def node_ready(server, folder):
    client, nodes, times = Client(server), "/v2/projects/bench/locations/local/nodes", []
    body = {"acceleratorType": f"cpu-{SLOTS}", "runtimeVersion": "host", "metadata": {"startup-script": "true"}}
    for _ in range(20):
        times.append(timed(lambda: client.finish(client.call("POST", nodes + "?nodeId=n", body))))
        client.finish(client.call("DELETE", nodes + "/n"))
    yield Figure("Create to a READY node", median_ms(times), "ms", at_most=100)


def arrays(server, folder):
    client, stamps = Client(server), Stamps(folder)
    began, job = time.time(), client.submit(stamps.command, array={"size": 2000})
    rate = 2000 / (stamps.seconds(2000)[-1] - began)
    client.wait(job)
    yield Figure("Array of 2,000", rate, "/s", _xargs_rate(folder, 2000))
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
        service = AccountService(database, None, Watches(1), None, lambda: None)
        await service.install_folder_token(server.token)
        began = time.perf_counter()
        for _ in range(100_000):
            authorize_project(await service.authenticate(server.token), "bench")
        await database.close()
        return (time.perf_counter() - began) * 10

    yield Figure("Checking a token and a role", asyncio.run(measure()), "µs", at_most=50)


def long_queue(server, folder):
    client = Client(server)
    blocker = client.submit(["sleep", "3600"], SLOTS)
    jobs = [client.submit(["true"]) for _ in range(10_000)]
    listing = [timed(lambda: client.call("GET", JOBS + "?pageSize=100&filter=state%3DQUEUED")) for _ in range(20)]
    yield Figure("First 100 of 10,000 waiting jobs", median_ms(listing), "ms")
    one_more = [timed(lambda: jobs.append(client.submit(["true"]))) for _ in range(20)]
    yield Figure("One more submission, 10,000 waiting", median_ms(one_more), "ms")
    yield Figure("Server's memory, 10,000 waiting", resident_mb(server.pid), "MB")
    for job in [*jobs, blocker]:
        client.call("POST", f"/v1/{job['name']}:cancel")


WORKLOADS = {
    each.__name__: each
    for each in (
        idle,
        sampling,
        latency,
        handover,
        gang_start,
        node_ready,
        throughput,
        arrays,
        estimates,
        token_check,
        transfers,
        long_queue,
        scheduler_pass,
    )
}
