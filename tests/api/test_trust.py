import stat

from tests.harness.api import Api
from tests.harness.waiting import eventually


def task_client(server, job):
    return Api(server.url, eventually(lambda: server.api.logs(job)).strip())


def test_a_tasks_token_reaches_only_its_own_progress_and_attributes(api, server, gate):
    job, other = (api.submit(f"echo $CORRAL_TASK_TOKEN; {gate.wait}") for _ in range(2))
    task = task_client(server, job)
    api.refused("PERMISSION_DENIED", "PUT", "/v1/self/progress", content="1")

    task.call("PUT", "/v1/self/progress", content="0.25\n")
    task.call("PUT", "/v1/self/attributes/train/step", content="7")
    assert (api.job(job)["progress"], api.tasks(job)[0]["attributes"]) == (0.25, {"train/step": "7"})
    assert task.get("/v1/self/attributes/train/step") == "7"
    task_client(server, other).refused("NOT_FOUND", "GET", "/v1/self/attributes/train/step")
    assert "progress" not in api.job(other)
    for content in ("1.5", "nan", "half", ""):
        task.refused("INVALID_ARGUMENT", "PUT", "/v1/self/progress", content=content)
    for content in (b"a\0b", b"\xff", b"x" * 300_000):
        task.refused("INVALID_ARGUMENT", "PUT", "/v1/self/attributes/a/b", content=content)
    task.refused("PERMISSION_DENIED", "PUT", "/v1/self/attributes/corral/host", content="x")

    gate.open()
    api.wait(job)
    task.refused("UNAUTHENTICATED", "PUT", "/v1/self/progress", content="1")


def test_secrets_reach_the_task_and_are_stored_nowhere_in_the_clear(make_server, new_database_url):
    server = make_server("cpu-1", database_url=new_database_url()).start()
    api = server.api
    job = api.submit(
        "echo $KEY $SHELLS | tr a-z A-Z", secrets={"KEY": "hunter-two"}, inheritedEnv={"SHELLS": "from-shell"}
    )
    assert api.logs(api.wait(job)) == "HUNTER-TWO FROM-SHELL\n"
    assert job["secretNames"] == ["KEY"]
    refusal = api.refused("INVALID_ARGUMENT", "POST", api.jobs, {"command": "true", "secrets": {"KEY": ["hunter-two"]}})
    shown = [job, api.get(api.jobs), api.tasks(job), api.get("/v1/events"), refusal, server.output]
    server.stop()
    rows = [
        bytes(cell) if isinstance(cell, memoryview) else cell
        for row in server.sql("SELECT * FROM jobs")
        for cell in row
    ]
    files = [path.read_bytes() for path in server.folder.rglob("*") if path.is_file() and path.name != "token"]
    everything = repr([shown, rows, server.sql("SELECT * FROM tokens"), files])
    assert not [word for word in ("hunter-two", "from-shell", server.token) if word in everything]
    assert {stat.S_IMODE((server.folder / name).stat().st_mode) for name in ("token", "key")} == {0o600}


def test_deleting_the_token_file_replaces_the_token_and_losing_the_key_fails_only_jobs_with_secrets(make_server):
    server = make_server("cpu-1").start()
    old, job = server.token, server.api.wait(server.api.submit("false", secrets={"KEY": "x"}))
    server.stop()
    for name in ("token", "key"):
        (server.folder / name).unlink()
    api = server.start().api
    Api(server.url, old).refused("UNAUTHENTICATED", "GET", "/v1/hosts")
    assert "another key" in api.wait(api.act(job, "retry"), "FAILED")["error"]["message"]
    assert api.output("echo fine") == "fine\n"
