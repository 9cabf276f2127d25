"""Corral on Nomad beside plain Nomad, and a change of leader. Needs root: python -m benchmarks.nomad"""

import itertools
import sys
import time
from statistics import median

from benchmarks.rig import Client, Figure, median_ms, report
from tests.harness.nomad import Cluster
from tests.harness.postgres import Postgres, find_binaries
from tests.harness.waiting import eventually, lines_of

_NUMBERS = itertools.count()


def figures(cluster):
    def stamps_of(submit, count, one_by_one):
        name, asked = f"stamps-{next(_NUMBERS)}", []

        def seconds():
            return sorted(int(line) / 1e9 for host in cluster.clients for line in lines_of(host.disk / name))

        for _ in range(count):
            asked.append(time.time())
            submit("/bin/sh", "-c", f"date +%s%N >> {cluster.folder}/{name}")
            time.sleep(1.5 * one_by_one)
        eventually(lambda: len(seconds()) == count, 600)
        eventually(lambda: all(each["Status"] == "dead" for each in cluster.call("GET", "jobs")), 600)
        cluster.call("PUT", "system/gc")
        return asked, seconds()

    server = cluster.corral().start()
    client = Client(server)
    ways = (
        lambda *words: client.submit(words),
        lambda *words: cluster.plain_job(f"plain-{next(_NUMBERS)}", *words, devices=1),
    )
    # In turns, since the machine's speed drifts.
    rounds = [[stamps_of(way, 5, True) for way in ways] for _ in range(5)]
    ours, plain = (
        median_ms([b - a for each in side for a, b in zip(*each, strict=True)]) for side in zip(*rounds, strict=True)
    )
    yield Figure("Submit to process start", ours, "ms", plain, 1.25 * plain)
    rounds = [[stamps_of(way, 100, False) for way in ways] for _ in range(3)]
    ours, plain = (median(began[-1] - asked[0] for asked, began in side) for side in zip(*rounds, strict=True))
    yield Figure("100 short jobs", ours, "s", plain, 1.25 * plain)
    server.close()

    url = (postgres := Postgres(find_binaries(), durable=True)).new_database()
    leader, standby = (cluster.corral(name="pair", database_url=url).start() for _ in range(2))
    killed = time.time()
    leader.kill()
    job = standby.api.submit("date +%s%N")
    yield Figure(
        "Leader killed to a new job's start",
        int(standby.api.logs(standby.api.wait(job))) / 1e9 - killed,
        "s",
        at_most=5,
    )
    for each in (leader, standby):
        each.close()
    postgres.remove()


if __name__ == "__main__":
    with Cluster() as made:
        missed = report(figures(made.start(*["--simulate h100-4"] * 2)), bare="Plain Nomad")
    sys.exit(missed)
