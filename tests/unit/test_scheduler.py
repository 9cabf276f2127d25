import dataclasses
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.devices.simulated import Simulation
from app.domain.hosts import Allocation, Shape
from app.domain.names import Ref
from app.engines.local.simulated_hosts import SimulatedHosts
from app.scheduler.cluster import Cluster, Holding, Horizon
from app.scheduler.explain import explain_wait, why_impossible
from app.scheduler.placement import fits
from app.scheduler.plan import schedule
from app.scheduler.queue import Queue, Request

GIB = 2**30


class World:
    """A cluster and a queue, with the controller's part played by hand."""

    def __init__(self, *simulate, edit=lambda group: group):
        hosts = SimulatedHosts([Simulation.parse(each) for each in simulate]).hosts.values()
        self.cluster = Cluster([dataclasses.replace(h, groups=[*map(edit, h.groups)]) for h in hosts], range(100, 400))
        self.queue = Queue()
        self.running = {}
        self._clock = itertools.count(1)

    def ask(self, name, slots=1, priority=0, kind="jobs", **shape):
        now = next(self._clock)
        self.queue.put(
            request := Request(Ref(kind, now), name, "ann", Shape("local", slots=slots, **shape), priority, now)
        )
        return request

    def step(self):
        self.plan = schedule(self.cluster, self.queue)
        for request, allocations in self.plan.starts:
            self.queue.discard(request.ref)
            self.running[request.name] = allocations
            for rank, allocation in enumerate(allocations):
                self.cluster.hold((request.name, rank), Holding(request.name, allocation, request.ref.kind == "nodes"))
        for request, _ in self.plan.refusals:
            self.queue.discard(request.ref)
        return [request.name for request, _ in self.plan.starts]

    def run(self, name, *arguments, **shape):
        """Returns each task's host number and device numbers."""
        self.ask(name, *arguments, **shape)
        assert self.step() == [name]
        return [(int(a.host[-1]), [int(device[-1]) for device in a.device_ids]) for a in self.running[name]]

    def end(self, name):
        for rank, allocation in enumerate(self.running.pop(name)):
            self.cluster.release((name, rank), allocation)


def test_higher_priority_goes_first_and_then_the_older():
    world = World("h100-2")
    world.ask("old", 1)
    world.ask("newer", 1)
    world.ask("urgent", 1, priority=1, model="h100")
    assert world.step() == ["urgent", "old"]


def test_a_pass_changes_neither_cluster_nor_queue():
    world = World("2xh100-2")
    world.ask("gang", 2, replicas=2, ports=True)
    assert schedule(world.cluster, world.queue) == schedule(world.cluster, world.queue)
    assert (len(world.queue), world.cluster.taken_ports) == (1, set())


def test_small_jobs_do_not_starve_a_large_one():
    world = World("h100-4")
    world.run("first", 1)
    world.ask("large", 4)
    world.ask("small", 1)
    assert world.step() == []
    world.end("first")
    assert world.step() == ["large"]


def test_a_blocked_job_does_not_hold_up_work_that_could_never_delay_it():
    world = World("h100-4", "a100-2")
    world.run("first", 1, model="h100")
    world.ask("large", 4)
    world.ask("other model", 1)
    world.ask("no slots", 0)
    assert world.step() == ["other model", "no slots"]
    assert world.running["other model"][0].host == "sim-a100-2-0"


def test_a_job_that_needs_a_nodes_devices_blocks_nobody():
    world = World("h100-4")
    world.run("node", 1, kind="nodes")
    large = world.ask("large", 4)
    world.ask("small", 1)
    assert world.step() == ["small"]
    wait = explain_wait(world.cluster, large.shape, {})
    assert (wait.reason, wait.blocked_by) == ("UNAVAILABLE", ("node",))


def test_a_job_that_needs_an_unhealthy_device_blocks_nobody():
    def break_first(group):
        return dataclasses.replace(
            group, devices=[dataclasses.replace(group.devices[0], healthy=False), *group.devices[1:]]
        )

    world = World("h100-4", edit=break_first)
    assert why_impossible(world.cluster, world.ask("large", 4).shape) is None
    assert world.run("small", 1) == [(0, [1])]


def test_a_gang_starts_whole_or_not_at_all():
    world = World("2xh100-2")
    world.run("first", 1)
    world.ask("gang", 2, replicas=2)
    assert world.step() == []


def test_best_fit_keeps_whole_hosts_free():
    world = World("2xh100-8")
    world.run("first", 5, hosts=("sim-h100-8-1",))
    assert world.run("second", 2) == [(1, [5, 6])]


def test_a_gang_takes_the_fewest_hosts():
    world = World("3xh100-8")
    world.run("first", 6)
    assert [host for host, _ in world.run("gang", 2, replicas=5)] == [1, 1, 1, 1, 0]


def test_a_gang_has_one_device_model():
    assert "2 tasks with 1 slot each" in why_impossible(World("h100-2", "a100-2").cluster, Shape("local", replicas=3))


def test_the_closest_devices_go_together():
    def link_odd_and_even(group):
        pairs = itertools.combinations([device.id for device in group.devices], 2)
        return dataclasses.replace(
            group, distances={(a, b): 1 + 40 * ((int(a[-1]) + int(b[-1])) % 2) for a, b in pairs}
        )

    assert World("h100-4", edit=link_odd_and_even).run("pair", 2) == [(0, [0, 2])]


def test_tpu_chips_go_in_aligned_runs_and_broken_blocks_fill_first():
    world = World("v6e-8")
    assert [world.run(name, slots)[0][1] for name, slots in zip("abc", (1, 2, 4), strict=True)] == [
        [0],
        [2, 3],
        [4, 5, 6, 7],
    ]
    world.end("b")
    assert world.run("d", 1) == [(0, [1])]
    world.end("a")
    world.run("e", 2)
    world.end("c")
    assert world.run("f", 1) == [(0, [0])]


def test_a_tpu_gang_stays_within_one_slice():
    world = World("2xv4-8", "2xv4-8")
    world.run("first", 1)
    assert [host for host, _ in world.run("gang", 4, replicas=2)] == [2, 3]
    assert "2 tasks with 4 slots each" in why_impossible(world.cluster, Shape("local", replicas=3, slots=4))


def test_cpus_and_memory_count_only_when_asked_for():
    world = World("h100-8")
    world.run("hog", 1, millicpus=64_000, memory=200 * GIB)
    world.ask("cpus", 0, millicpus=1)
    world.ask("memory", 0, memory=100 * GIB)
    world.ask("neither", 1)
    assert world.step() == ["neither"]


def test_a_host_runs_at_most_64_tasks_with_no_slots():
    world = World("h100-1")
    for number in range(70):
        world.ask(number, 0)
    assert world.step() == list(range(64))


def test_rank_zero_goes_to_its_anchor():
    assert [host for host, _ in World("4xv4-8").run("node", 4, replicas=2, anchors=("sim-v4-8-2",))] == [2, 0]


def test_a_request_that_may_not_wait_is_told_what_is_free():
    world = World("2xv4-8")
    world.run("job", 1)
    world.ask("node", 4, replicas=2, kind="nodes", immediate=True)
    world.step()
    assert "7 of 8 TPU v4 (simulated)" in world.plan.refusals[0][1]


def test_a_node_is_lent_to_one_job_at_a_time():
    world = World("h100-1")
    world.cluster.lendable[7] = (Allocation("sim-h100-1-0", ("x",)),)
    world.ask("a", node_id=7)
    world.ask("b", node_id=7)
    assert [request.name for request, _ in schedule(world.cluster, world.queue).starts] == ["a"]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("memory >= 40Gi", {"h100", "a100"}),
        ("memory > 40Gi", {"h100"}),
        ("memory < 50G", {"a100"}),
        ("memory = 81920", {"h100"}),
        ("NOT name:h100 AND simulated = true", {"a100"}),
        ("colour = red", set()),
    ],
)
def test_a_filter_tests_attributes_in_their_units(text, hosts):
    cluster = World("h100-1", "a100-1").cluster
    assert {m for m in ("h100", "a100") if fits(cluster, Shape("local", model=m, filter=text), Horizon.NOW)} == hosts


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ({"slots": 8}, "largest shape that fits is 2 tasks with 4 slots each"),
        ({"slots": 3}, "runs of 1, 2, 4 or 8"),
        ({"millicpus": 65_000}, "64 CPUs"),
        ({"memory": 2**40}, "256 GiB"),
        ({"model": "h100"}, "devices: TPU v4 (simulated)"),
        ({"slots": 0, "replicas": 129}, "128 tasks"),
    ],
)
def test_an_impossible_request_is_told_what_would_fit(shape, advice):
    assert advice in why_impossible(World("2xv4-8").cluster, Shape("local", **shape))


ASKS = st.fixed_dictionaries(
    {
        "slots": st.sampled_from([0, 1, 1, 2, 3, 4, 8]),
        "replicas": st.integers(1, 3),
        "priority": st.integers(-1, 1),
        "millicpus": st.sampled_from([0, 0, 30_000]),
        "model": st.sampled_from(["", "", "h100", "v4"]),
        "ports": st.booleans(),
    }
)


@given(st.lists(ASKS | st.integers(0, 99), max_size=40))
def test_in_any_history_nothing_is_held_twice_and_every_possible_job_starts(history):
    world, asked, started = World("2xh100-8", "a100-2", "3xv4-8"), {}, set()

    def step_and_check():
        for name in world.step():
            started.add(name)
            shape = asked[name].shape
            assert [len(each.device_ids) for each in world.running[name]] == [shape.slots] * shape.replicas
        held = [allocation for gang in world.running.values() for allocation in gang]
        items = [item for each in held for item in (*each.device_ids, each.port) if item]
        assert len(items) == len(set(items))
        assert all(sum(each.millicpus for each in held if each.host == host) <= 64_000 for host in world.cluster.hosts)

    for number, event in enumerate(history):
        if isinstance(event, dict):
            asked[number] = world.ask(number, **event)
        elif world.running:
            world.end(list(world.running)[event % len(world.running)])
        step_and_check()
    while world.running:
        world.end(next(iter(world.running)))
        step_and_check()
    assert started == {name for name, request in asked.items() if not why_impossible(world.cluster, request.shape)}
