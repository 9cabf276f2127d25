"""The fixture that the package ships, driven by Google's own client."""

import pytest
from google.api_core import exceptions
from google.cloud import tpu_v2
from google.oauth2.credentials import Credentials

from tests.harness.api import Api
from tests.harness.waiting import eventually


@pytest.fixture
def api(corral_emulator):
    return Api(corral_emulator.url, corral_emulator.token, corral_emulator.project)


def test_googles_client_meets_a_chosen_failure_and_then_a_node(corral_emulator):
    credentials, options = Credentials(corral_emulator.token), {"api_endpoint": corral_emulator.url}
    client = tpu_v2.TpuClient(transport="rest", credentials=credentials, client_options=options)
    node = tpu_v2.Node(accelerator_type="v4-32", runtime_version="tpu-ubuntu2204-base")
    corral_emulator.fail_next(2, "RESOURCE_EXHAUSTED", "No more capacity.")
    for _ in range(2):
        with pytest.raises(exceptions.ResourceExhausted, match="No more capacity"):
            client.create_node(parent=corral_emulator.parent, node=node, node_id="n").result(60)
    assert client.create_node(parent=corral_emulator.parent, node=node, node_id="n").result(60).state.name == "READY"


def test_scripts_are_recorded_and_run_only_when_asked(corral_emulator, api, tmp_path):
    scripts = {"startup": f"echo up >> {tmp_path}/ran", "shutdown": f"echo down >> {tmp_path}/ran"}
    node = api.create_node("n", pool=corral_emulator.location, scripts=scripts)
    api.change(node, "stop")
    corral_emulator.run_scripts()
    api.until_script(api.change(node, "start"))
    assert (tmp_path / "ran").read_text() == "up\n"
    assert corral_emulator.startup_scripts() == [(node["name"], scripts["startup"])] * 2


def test_delays_failures_preemption_and_reset(corral_emulator, api):
    pool = corral_emulator.location
    corral_emulator.delay_operations(3600)
    creating = api.begin_create("n", pool=pool)
    assert api.post(f"/v2/{creating['name']}:wait", {"timeout": "0.3s"})["done"] is False
    corral_emulator.delay_operations(0.2)
    node = api.finish(creating)

    corral_emulator.fail_next(code=14, verb="delete")
    api.change(node, "stop")
    assert (api.settle(api.operate(node, "delete"))["error"]["code"], api.node(node)["state"]) == (14, "STOPPED")
    corral_emulator.fail_next()
    assert (api.settle(api.operate(node, "start"))["error"]["code"], api.node(node)["state"]) == (13, "STOPPED")
    api.change(node, "start")
    corral_emulator.preempt("n")
    api.until_node(node, "PREEMPTED")
    with pytest.raises(RuntimeError, match="only a READY node"):
        corral_emulator.preempt("n")

    spec = {"nodeId": "m", "node": {"acceleratorType": "v4-8", "runtimeVersion": "host"}}
    api.post(api.location(pool) + "/queuedResources", {"tpu": {"nodeSpec": [spec]}}, queuedResourceId="q")
    api.submit("sleep 600")
    eventually(lambda: len(api.holders()) == 5)
    corral_emulator.delay_operations(3600)
    api.begin_create("slow", pool=pool)
    corral_emulator.fail_next(9)
    corral_emulator.reset()
    assert [api.get(f"{api.location(pool)}/{kind}")[kind] for kind in ("nodes", "queuedResources", "operations")] == [
        []
    ] * 3
    assert (api.get(api.jobs)["jobs"], api.create_node("n", "v4-32", pool)["state"]) == ([], "READY")
