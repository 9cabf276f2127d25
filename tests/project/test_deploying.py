import json
import subprocess

from tests.harness.server import CORRAL, ROOT, clean_environment
from tests.harness.tools import tool


def test_compose_wires_the_server_to_postgresql():
    command = [tool("compose", "docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT, env=clean_environment(POSTGRES_PASSWORD="pw")))[
        "services"
    ]
    assert services["corral"]["environment"]["CORRAL_DATABASE_URL"] == "postgresql://corral:pw@postgres/corral"
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "pw"
    assert {port["host_ip"] for each in services.values() for port in each["ports"]} == {"127.0.0.1"}


def test_nomad_accepts_the_first_hosts_configuration(tmp_path):
    printed = subprocess.check_output([CORRAL, "nomad-config", "--server", "--pool", "gpus", "--exclude", 'a "b"'])
    (tmp_path / "nomad.hcl").write_bytes(printed)
    assert b"is valid" in subprocess.check_output(
        [tool("nomad", "nomad"), "config", "validate", tmp_path / "nomad.hcl"]
    )


def test_an_installation_moves_from_sqlite_to_postgresql(make_server, postgres, gate):
    server = make_server("h100-4").start()
    api, url = server.api, postgres.new_database()
    ann = api.new_account("ann")
    running = api.until(api.submit(f"{gate.wait}; echo $KEY", secrets={"KEY": "kept"}), "RUNNING")
    waiting = ann.submit(
        "echo $CORRAL_ARRAY_INPUT $KEY",
        3,
        array={"inputs": ["a"]},
        after=[{"job": running["id"]}],
        secrets={"KEY": "too"},
    )
    node = api.create_node("dev", "h100-1", dataDisks=[{"sourceDisk": "data"}])
    deleted = api.wait(api.submit("true"))
    api.call("DELETE", f"/v1/{deleted['name']}")
    events = api.get("/v1/events")["events"]
    assert "another server" in server.cli("move-database", url, expect=1).stderr
    server.stop()
    assert "nothing was moved" in server.cli("move-database", url + "_absent", expect=1).stderr
    assert "Moved 2 jobs" in server.cli("move-database", url).stdout
    assert "belongs to another database" in server.refusal()
    assert "already holds an installation" in server.cli("move-database", url, expect=1).stderr

    server.database_url = url
    api = server.start().api
    gate.open()
    assert (api.logs(api.wait(running)), ann.logs(ann.wait(waiting))) == ("kept\n", "[0] a too\n")
    assert (api.node(node), api.get("/v1/events")["events"][: len(events)]) == (node, events)
    assert int(api.submit("true")["id"]) > int(deleted["id"])
