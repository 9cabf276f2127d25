"""Backends from other packages, well and badly behaved."""

import json
import math
import re
import subprocess
import sys

import pytest

from app.devices.checks import InvalidResult, checked_groups, checked_reservation, checked_stats
from corral.devices import Attribute, Device, DeviceGroup, DeviceGroupStats, DeviceStats, Reservation, StatObject
from tests.harness.server import ROOT
from tests.harness.waiting import eventually


@pytest.fixture(scope="session")
def installed_example(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", target, ROOT / "examples/device_backend"]
    subprocess.run([sys.executable, "-m", "ensurepip"], check=True, capture_output=True)
    subprocess.run(pip, check=True, capture_output=True)
    return target


@pytest.fixture
def set_board(tmp_path):
    def write(name, state):
        draft = tmp_path / "draft"
        draft.write_text(state if isinstance(state, str) else json.dumps(state))
        draft.replace(tmp_path / "boards" / f"{name}.json")

    (tmp_path / "boards").mkdir()
    write("board0", {"load": 50})
    write("board1", {})
    return write


@pytest.fixture
def server(gpu_server, installed_example, set_board, tmp_path):
    server = gpu_server({"utilization": 9})
    server.env |= {"PYTHONPATH": installed_example, "FOLDER_DEVICES": tmp_path / "boards"}
    return server.start()


def test_an_installed_backend_serves_beside_the_built_in_ones(server, set_board, outsider):
    api = server.api
    assert api.backends()["folder"] == ("FOUND", "2 x Folder board (simulated)")
    assert api.stats()["board0"]["summary"] == {"intNumeratorVal": 50, "unit": "%"}
    report = 'echo "[$VISIBLE_BOARDS] [$CUDA_VISIBLE_DEVICES]"'
    assert api.output(report, resources={"model": "board"}) == "[board0] []\n"
    assert api.output(report, resources={"model": "h100"}) == "[] [0]\n"
    set_board("board0", {"pids": [outsider.pid]})
    set_board("board1", {"fault": "it smokes"})
    api.until_device("board1", lambda device: device["healthDescription"] == "it smokes")
    api.until_device("board0", lambda device: "outsideProcesses" in device)
    assert api.submit("true", resources={"model": "board"})["waiting"]["reason"] == "UNAVAILABLE"


@pytest.mark.parametrize(
    ("name", "state", "problem"),
    [
        ("board1", "{", "fingerprint raised JSONDecodeError"),
        ("board1", {"fault": 7}, "fingerprint returned nonsense: DeviceGroup.devices: Device.health_description: int"),
        ("board1", {"load": math.nan}, "stats returned nonsense"),
        ("board1", {"pids": 7}, "stats raised TypeError"),
        ("GPU-0", {}, "another backend already has the device id 'GPU-0'"),
    ],
)
def test_a_failing_backend_is_reported_and_harms_nothing(server, set_board, tmp_path, gate, name, state, problem):
    api = server.api
    running = api.until(api.submit(gate.wait, resources={"model": "board"}), "RUNNING")
    set_board(name, state)
    eventually(lambda: api.backends()["folder"][0] == "FAILED")
    assert problem in api.backends()["folder"][1]
    assert problem in server.cli("doctor", expect=1).stdout
    assert api.output("echo $CORRAL_DEVICES", resources={"model": "h100"}) == "GPU-0\n"
    assert api.stats()["GPU-0"]["summary"]["intNumeratorVal"] == 9
    gate.open()
    assert api.wait(running, "SUCCEEDED")["attempt"] == 1
    (tmp_path / "boards" / f"{name}.json").unlink()
    eventually(lambda: api.backends()["folder"][0] == "FOUND")
    assert len(re.findall(rf"Devices \(folder\): .*{re.escape(problem)}", server.output)) == 1


def test_a_device_that_is_no_longer_reported_stays_listed_until_its_host_is_resumed(server, tmp_path):
    (tmp_path / "boards/board1.json").unlink()
    server.api.until_device("board1", lambda device: "no longer reported" in device["healthDescription"])
    server.api.post(f"/v1/{server.api.host()['name']}:resume")
    assert server.api.devices().keys() == {"GPU-0", "board0"}


def group(*devices, **fields):
    return DeviceGroup("acme", "fpga", "F1", list(devices), **fields)


@pytest.mark.parametrize(
    ("check", "result"),
    [
        (checked_groups, None),
        (checked_groups, "gpu"),
        (checked_groups, [{"devices": []}]),
        (checked_groups, [group("f0")]),
        (checked_groups, [group(Device("f0"), Device("f0"))]),
        (checked_groups, [group(Device("a,b"))]),
        (checked_groups, [group(Device("\ud800"))]),
        (checked_groups, [group(Device("f0", healthy="no"))]),
        (checked_groups, [group(Device("f0"), attributes={"size": 3})]),
        (checked_groups, [group(Device("f0"), attributes={"size": Attribute(math.inf)})]),
        (checked_groups, [group(Device("f0"), distances={"f0": 1})]),
        (checked_stats, [DeviceGroupStats("acme", "fpga", "F1", {"f0": DeviceStats(None, StatObject(), 1e18)})]),
        (checked_reservation, Reservation({"A": 1})),
        (checked_reservation, Reservation({"A=B": ""})),
    ],
)
def test_an_invalid_result_is_recognised(check, result):
    with pytest.raises(InvalidResult):
        check(result)


def test_doctor_explains_a_machine_with_no_accelerator(device_server):
    server = device_server().start()
    why = ["nvidia: nothing found: the driver's library", "tpu: nothing found: the PCI bus has no TPU", "cpu: found"]
    assert "CPU cores are the slots" in server.output
    report = server.cli("doctor").stdout
    assert all(line in report for line in ["As the server sees it", *why])
    server.stop()
    report = server.cli("doctor").stdout
    assert all(line in report for line in ["As this machine looks from here", *why])
