import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from tests.harness.postgres import free_port
from tests.harness.server import CORRAL, Server, clean_environment
from tests.harness.waiting import eventually


def test_it_finds_the_machines_devices_and_prints_a_curl_line_that_works(make_server, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    server = make_server(folder=tmp_path / ("it's a long name " * 8).strip()).start()
    (host,) = server.api.get("/v1/hosts")["hosts"]
    assert (host["simulated"], len(server.api.devices()) > 0) == (False, True)
    pasted = re.search(r"curl .*", server.output)[0]
    assert "acceleratorTypes" in subprocess.check_output(pasted, shell=True, text=True, env=clean_environment())
    assert server.api.output("echo hi") == "hi\n"
    assert server.stop(signal.SIGINT) == 0


def test_each_flag_has_a_variable(tmp_path):
    port = free_port()
    (config := tmp_path / "other.toml").write_text("[pools.a]\nmax_grace_period = '7s'")

    class FromVariables(Server):
        arguments = (CORRAL, "serve")

    variables = {
        "HOST": "127.0.0.2",
        "PORT": port,
        "DATA_DIR": tmp_path / "d",
        "CONFIG": config,
        "SIMULATE": "cpu-1@a,v3-8",
    }
    variables["DATABASE_URL"] = f"sqlite:///{tmp_path}/other.db"
    server = FromVariables(tmp_path / "d", env={f"CORRAL_{name}": value for name, value in variables.items()}).start()
    try:
        assert (server.url, (tmp_path / "other.db").exists()) == (f"http://127.0.0.2:{port}", True)
        job = server.api.submit("true")
        assert (job["pool"], job["gracePeriod"], len(server.api.devices())) == ("a", "7s", 5)
    finally:
        server.close()


def test_a_busy_port(make_server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = make_server()
        server.port = taken.getsockname()[1]
        assert f"port {server.port} on 127.0.0.1 is already in use" in server.refusal()


def test_a_second_server_on_the_same_folder(make_server):
    first = make_server("cpu-1").start()
    assert f"another server (pid {first.pid})" in make_server(folder=first.folder).refusal()
    assert first.api.output("echo unharmed") == "unharmed\n"


def test_a_second_server_on_the_same_postgresql_database(make_server, postgres):
    first = make_server("cpu-1", database_url=postgres.new_database()).start()
    assert "another Corral server" in make_server(database_url=first.database_url).refusal()


def test_an_unreachable_database(make_server):
    message = make_server(database_url=f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/corral").refusal()
    assert ("cannot use the database" in message, "hunter2" in message) == (True, False)


def test_a_missing_postgresql_database(make_server, postgres):
    assert "does not exist" in make_server(database_url=postgres.new_database() + "_typo").refusal()


def test_a_newer_schema(make_server, new_database_url):
    server = make_server("cpu-1", database_url=new_database_url()).start()
    server.stop()
    ((current,),) = server.sql("SELECT version_num FROM alembic_version")
    server.sql("UPDATE alembic_version SET version_num = '9999'")
    assert "newer schema" in server.refusal()
    server.sql(f"UPDATE alembic_version SET version_num = '{current}'")


def test_a_data_folder_keeps_to_its_database(make_server, tmp_path):
    server = make_server("cpu-1").start()
    server.stop()
    assert (
        "belongs to another database"
        in make_server(folder=server.folder, database_url=f"sqlite:///{tmp_path}/b").refusal()
    )


def test_other_mistakes(make_server):
    assert "did you mean 'limits'" in make_server(config="[limit]").refusal()
    assert "4xv4-8" in make_server("v4-32").refusal()
    assert "--database-url" in make_server(database_url="mysql://localhost/corral").refusal()
    damaged = make_server()
    (damaged.folder / "corral.db").write_text("this is not a database " * 100)
    assert "not a database" in damaged.refusal()
    damaged.folder /= "corral.db/below-a-file"
    assert "Not a directory" in damaged.refusal()


def test_a_backend_from_another_package_takes_the_cpus_place(make_server, tmp_path):
    (info := tmp_path / "site/toy-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[corral.devices]\ntoy = toy:Toy\nbroken = toy:missing\n")
    (tmp_path / "site/toy.py").write_text(
        "from corral.devices import *\n"
        "class Toy:\n"
        "    def fingerprint(self): return [DeviceGroup('acme', 'fpga', 'Toy 1', [Device('t0')])]\n"
        "    def reserve(self, ids): return Reservation({'TOYS': ','.join(ids)})\n"
        "    def stats(self): return []\n"
    )
    server = make_server(env={"PYTHONPATH": tmp_path / "site"}).start()
    assert server.api.output("echo $TOYS", resources={"model": "toy"}) == "t0\n"
    assert "broken: fingerprint raised AttributeError" in server.output


def test_cpu_cores_report_their_use(make_server):
    server = make_server().start()
    (host,) = server.api.get("/v1/hosts")["hosts"]
    if host["deviceGroups"][0]["deviceType"] != "cpu":
        pytest.skip("this machine has accelerators")
    readings = eventually(lambda: server.api.get(f"/v1/{host['name']}/stats")["groups"][0]["instanceStats"])
    assert len(server.api.devices()) == len(os.sched_getaffinity(0))
    assert all(0 <= each["summary"]["floatNumeratorVal"] <= 100 for each in readings.values())
