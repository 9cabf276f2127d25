"""Which processes each toolkit runs on which node."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from app.plugins import pytorch
from app.plugins.batchai.messages import (
    Caffe2Settings,
    CaffeSettings,
    CntkSettings,
    CommandLine,
    CustomMpiSettings,
    MpiScriptSettings,
    Properties,
    PyTorchSettings,
    Script,
    TensorFlowSettings,
)
from app.plugins.batchai.shell import expanding
from app.plugins.support import address_of
from corral.plugins import BadSpec, Seat

TOOL_TYPES = {
    "customToolkitSettings": "custom",
    "pyTorchSettings": "pytorch",
    "tensorFlowSettings": "tensorflow",
    "chainerSettings": "chainer",
    "cntkSettings": "cntk",
    "caffeSettings": "caffe",
    "caffe2Settings": "caffe2",
    "horovodSettings": "horovod",
    "customMpiSettings": "custommpi",
}
_INDEX = "AZ_BATCHAI_TASK_INDEX"


class Program(NamedTuple):
    kind: str
    """One that `shell.NODE_SCRIPT` knows."""
    suffix: str
    """Of its log files."""
    line: str
    env: Mapping[str, str] = {}
    """Values are expanded."""


@dataclass(frozen=True)
class Layout:
    programs: Callable[[int, Sequence[Seat]], Sequence[Program]]
    """Of a node, given all."""
    env: Callable[[Sequence[Seat]], Mapping[str, str]] = field(default=lambda _: {})
    deciders: int | None = None
    ports: int = 1
    mpi_slots: int = 0
    """For each node; 0 with no MPI."""
    mpi_ranks: int = 0
    """0 if the job's own line starts them."""


def layout_of(given: Properties, slots: int) -> Layout:
    blocks = {each.alias or name: getattr(given, name) for name, each in Properties.model_fields.items()}
    if len(chosen := [name for name in TOOL_TYPES if blocks[name]]) != 1:
        problem = f"has {' and '.join(chosen)}; keep one" if chosen else f"needs one of {', '.join(TOOL_TYPES)}"
        raise BadSpec(problem, "plugin.custom.properties")
    nodes = given.node_count
    match settings := blocks[chosen[0]]:
        case CustomMpiSettings():
            return _mpi(settings.command_line, settings.process_count or nodes, nodes)
        case CommandLine():
            return _custom(settings.command_line, nodes, slots)
        case TensorFlowSettings():
            return _tensorflow(settings, nodes, slots)
        case PyTorchSettings():
            return _pytorch(settings, nodes)
        case CaffeSettings() if settings.config_file_path:
            program = "cntk configFile=" if isinstance(settings, CntkSettings) else "caffe train --solver="
            line = f"{program}{expanding(settings.config_file_path)} {settings.command_line_args}".rstrip()
            return _mpi(line, settings.process_count or nodes, nodes)
        case MpiScriptSettings():
            return _mpi(_python(settings, settings.command_line_args), settings.process_count or nodes, nodes)
    assert isinstance(settings, Caffe2Settings)
    line = _python(settings, settings.command_line_args)
    return Layout(lambda node, _: [Program("main", f"-{node}", line, {_INDEX: str(node)})])


def _python(script: Script, arguments: str) -> str:
    interpreter = expanding(script.python_interpreter_path or "python")
    return f"{interpreter} {expanding(script.python_script_file_path)} {arguments}".rstrip()


def _share(count: int, node: int, nodes: int) -> range:
    """Processes are dealt out in runs, the longer ones first."""
    least, extra = divmod(count, nodes)
    return range(node * least + min(node, extra), (node + 1) * least + min(node + 1, extra))


_IDLE = Program("server", "", "exec sleep 2147483647")


def _custom(line: str, nodes: int, slots: int) -> Layout:
    """Once, on the first node. The others stand by, in case it calls mpirun."""
    if nodes == 1:
        return Layout(lambda *_: [Program("main", "", line)])
    worker = Program("for-mpi", "", "")
    return Layout(
        lambda node, _: [worker] if node else [Program("with-mpi", "", line), worker], deciders=1, mpi_slots=slots or 1
    )


def _mpi(line: str, ranks: int, nodes: int) -> Layout:
    if ranks == 1:
        return Layout(lambda node, _: [_IDLE if node else Program("main", "", line, {_INDEX: "0"})], deciders=1)
    launcher = Program(f"mpiexec -n {ranks}", "", line, {_INDEX: "$CORRAL_MPI_RANK"})
    worker = Program("mpi-worker", "", "")
    return Layout(
        lambda node, _: [worker] if node else [launcher, worker],
        deciders=1,
        mpi_slots=math.ceil(ranks / nodes),
        mpi_ranks=ranks,
    )


def _pytorch(settings: PyTorchSettings, nodes: int) -> Layout:
    line, size = _python(settings, settings.command_line_args), settings.process_count or nodes
    backend = settings.communication_backend.lower()

    def env(seats: Sequence[Seat]) -> dict[str, str]:
        master = _at_port(seats[0], -1)
        own = {"AZ_BATCHAI_PYTORCH_BACKEND": backend, "AZ_BATCHAI_PYTORCH_INIT_METHOD": f"tcp://{address_of(master)}"}
        return pytorch.group_variables(master, size) | own

    def programs(node: int, _: Sequence[Seat]) -> list[Program]:
        ranks = _share(size, node, nodes)
        return [
            Program("main", f"-{rank}", line, {_INDEX: str(rank), "RANK": str(rank), "LOCAL_RANK": str(local)})
            for local, rank in enumerate(ranks)
        ] or [_IDLE]

    if backend == "mpi":
        return dataclasses.replace(_mpi(line, size, nodes), env=env, ports=2)
    return Layout(programs, env, deciders=min(size, nodes))


def _tensorflow(settings: TensorFlowSettings, nodes: int, slots: int) -> Layout:
    workers = settings.worker_count or nodes
    servers = (
        int(workers > 1 or nodes > 1) if settings.parameter_server_count is None else settings.parameter_server_count
    )
    for name, count, most, what in (
        ("workerCount", workers, nodes * max(slots, 1), "the job's devices"),
        ("parameterServerCount", servers, nodes, "nodeCount"),
    ):
        if count > most:
            raise BadSpec(f"should be at most {most}, as {what}", f"plugin.custom.properties.tensorFlowSettings.{name}")

    def cluster(seats: Sequence[Seat]) -> dict[str, list[str]]:
        places = ((seat, len(_share(workers, node, nodes))) for node, seat in enumerate(seats))
        found = {
            "ps": [address_of(_at_port(seat, -1)) for seat in seats[:servers]],
            "worker": [address_of(_at_port(seat, port)) for seat, count in places for port in range(count)],
        }
        return {role: addresses for role, addresses in found.items() if addresses}

    def env(seats: Sequence[Seat]) -> dict[str, str]:
        hosts = {f"AZ_BATCHAI_{role.upper()}_HOSTS": ",".join(each) for role, each in cluster(seats).items()}
        waiting = {"CORRAL_SERVERS_WAIT": str(min(workers, nodes))} if servers and nodes > 1 else {}
        return {**hosts, **waiting, "NO_GCE_CHECK": "true"}

    def programs(node: int, seats: Sequence[Seat]) -> list[Program]:
        addresses = cluster(seats)

        def program(role: str, index: int, arguments: str) -> Program:
            config = {"cluster": addresses, "task": {"type": role, "index": index}, "environment": "cloud"}
            own = {_INDEX: str(index), **({"TF_CONFIG": json.dumps(config)} if workers + servers > 1 else {})}
            kind, tag = ("server", "ps") if role == "ps" else ("main", "wk")
            return Program(kind, f"-{tag}-{index}", _python(settings, arguments), own)

        arguments = (settings.master_command_line_args, settings.worker_command_line_args)
        found = [program("worker", index, arguments[index > 0]) for index in _share(workers, node, nodes)]
        found += [program("ps", node, settings.parameter_server_command_line_args)] * (node < servers)
        return found or [_IDLE]

    return Layout(programs, env, min(workers, nodes), math.ceil(workers / nodes) + bool(servers))


def _at_port(seat: Seat, index: int) -> Seat:
    return dataclasses.replace(seat, ports=[seat.ports[index]])
