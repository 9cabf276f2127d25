"""Each workload yields figures, with those of a bare process start from the same run where one compares."""

import random
import subprocess
import time

from benchmarks.rig import JOBS, SLOTS, Client, Figure, Stamps, cpu_seconds, median_ms, resident_mb, timed
from benchmarks.sampling import sampling


def idle(server, folder):
    pids = (server.pid, server.supervisor_pid)
    before = sum(map(cpu_seconds, pids))
    elapsed = timed(lambda: time.sleep(10))
    yield Figure(
        "Idle CPU, server and supervisor", 100 * (sum(map(cpu_seconds, pids)) - before) / elapsed, "%", at_most=1
    )
    yield Figure("Idle memory, server and supervisor", sum(map(resident_mb, pids)), "MB", at_most=150)


def latency(server, folder):
    client, pauses = Client(server), random.Random(1)

    def measure(run):
        stamps, asked = Stamps(folder), []
        for _ in range(30):
            time.sleep(pauses.uniform(0.02, 0.12))
            asked.append(time.time())
            run(stamps.command)
        return median_ms([began - at for at, began in zip(asked, stamps.seconds(30), strict=True)])

    def through_corral(command):
        job = client.submit(command)
        # Asking at once would compete with the start that is being timed.
        time.sleep(0.03)
        client.wait(job)

    yield Figure("Submit to process start", measure(through_corral), "ms", measure(subprocess.run), at_most=20)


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


WORKLOADS = {each.__name__: each for each in (idle, sampling, latency, handover, node_ready, throughput, long_queue)}
