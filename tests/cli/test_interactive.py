import contextlib
import os
import re
import socket
import subprocess
import sys

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.harness.server import CORRAL
from tests.harness.terminal import Terminal
from tests.harness.tools import tool


@pytest.fixture
def server(make_server):
    return make_server("h100-2").start()


def attach(server, job, token):
    url = f"ws{server.url[4:]}/v1/{job['name']}:attach"
    return connect(url, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None)


def test_a_shell_is_its_owners_alone_and_ends_if_nobody_comes_back(server):
    ann, bob = (server.api.new_account(name) for name in ("ann", "bob"))
    job = ann.submit(None, plugin={"type": "shell", "custom": {"reattach": "10s"}})
    with attach(server, job, ann.token["token"]) as owners_socket:
        owners_socket.send('{"rows": 24, "columns": 80}')
        for token, status in (("wrong", 401), (bob.token["token"], 403), (server.token, 403)):
            with pytest.raises(InvalidStatus, match=str(status)):
                attach(server, job, token)
        with socket.create_connection(("127.0.0.1", ann.tasks(job)[0]["port"])) as direct:
            direct.sendall(direct.recv(32))
            assert direct.recv(1) == b""
        server.api.call("DELETE", f"/v1/{ann.token['name']}")
        with contextlib.suppress(ConnectionClosed):
            list(owners_socket)
    assert "nobody came back" in server.api.wait(job, "FAILED")["error"]["message"]


def test_a_shell_survives_a_restart_and_can_be_taken_over(server):
    terminal = Terminal(server, "shell")
    terminal.answers("echo 1", "1")
    server.kill()
    terminal.shows("lost the connection")
    server.start()
    terminal.answers("echo 2", "2")
    assert "<3>" in server.cli("connect", "1", input='echo "<$((1+2))>"; exit\n').stdout
    terminal.shows("attached elsewhere")
    assert terminal.finish() == 1


def test_interrupting_a_waiting_shell_cancels_it(server):
    server.api.submit("sleep 600", 2)
    terminal = Terminal(server, "shell")
    terminal.shows("job 2 is waiting")
    terminal.type("\x03")
    assert (terminal.finish(), server.api.get(f"{server.api.jobs}/2")["state"]) == (130, "CANCELLED")


def test_jupyter_and_tensorboard_open_only_through_their_links(server, tmp_path):
    python = tool("notebook", "python")
    env = {"HOME": tmp_path}
    (tmp_path / "runs/first").mkdir(parents=True)
    (tmp_path / "runs/first/events.out.tfevents.1.host").touch()
    board = Terminal(server, "tensorboard", "runs", "--python", python, "--tunnel", cwd=tmp_path, **env)
    notebook = server.cli("notebook", "--python", python, cwd=tmp_path, env=env).stdout.strip()
    board.shows("http://")
    tunnelled = "http://" + board.screen.split()[0]
    board.screen = ""
    for link, route, expected in ((notebook, "api/contents", '"runs"'), (tunnelled, "data/environment", '"runs"')):
        with httpx.Client(
            base_url=link.partition("?")[0], trust_env=False, follow_redirects=True, timeout=60
        ) as browser:
            assert browser.get(route).status_code == 403
            assert browser.get(route, params={"token": "0" * 64}).status_code == 403
            assert browser.get(link).status_code == 200
            assert expected in browser.get(route).text
    jobs = {job["type"]: job for job in server.api.get(server.api.jobs)["jobs"]}
    assert {kind: job["resources"]["slots"] for kind, job in jobs.items()} == {"NOTEBOOK": 1, "TENSORBOARD": 0}
    assert notebook.partition("token=")[2] not in server.api.logs(jobs["NOTEBOOK"]) + str(jobs)
    board.type("\x03")
    assert board.finish() == 130
    server.api.wait(jobs["TENSORBOARD"], "CANCELLED")
    assert "pip install jupyterlab" in server.cli("notebook", "--python", sys.executable, expect=1).stderr


def test_waiting_shows_progress_and_tables_fit(server, gate):
    job = server.api.submit(f"[ $CORRAL_ARRAY_INDEX = 0 ] || {gate.wait}", array={"size": 4}, displayName="x" * 99)
    waiting = Terminal(server, "wait", job["id"], TERM="xterm")
    waiting.shows(" 25% RUNNING")
    listing = Terminal(server, "queue", COLUMNS=50)
    listing.shows("ID")
    listing.shows("\n")
    assert re.fullmatch(r".{47}\.\.\.\r", listing.shows("\n"))
    gate.open()
    assert (waiting.finish(), listing.finish()) == (0, 0)


def test_bash_completes_commands_options_and_ids(server):
    server.api.submit("true")

    def completed(line):
        asking = f"COMP_LINE='{line}' COMP_POINT={len(line)} _python_argcomplete corral"
        script = f"source <(corral completion bash); {asking}; echo $COMPREPLY"
        env = server.client_environment(PATH=f"{os.path.dirname(CORRAL)}:/usr/bin:/bin")
        return subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout.strip()

    assert [*map(completed, ("corral tens", "corral run --time", "corral logs "))] == [
        "tensorboard",
        "--time-limit",
        "1",
    ]
