"""Finding, submitting and steering jobs."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.using import MARKUP, as_roles, fill_in, press, type_into
from tests.harness.tools import tool
from tests.harness.waiting import eventually


@as_roles("member", "admin")
def test_the_queue_by_keyboard(owner, role, page):
    page.get_by_role("link", name="Queue").press("Enter")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    owner.submit("sleep 600", 2, timeLimit="1h", displayName="big")
    owner.submit("true", 2, timeLimit="1h", displayName="ahead", priority=1)
    page.get_by_role("button", name="Submit a job").press("Enter")
    expect(page.get_by_label("Command", exact=True)).to_be_focused()
    for key in [*"exit 3", "Tab", *"mine", "Tab", "Tab", "Tab", "9", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_contain_text("resources")
    page.get_by_label("Devices for each").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Job 3 mine")
    expect(page.locator(".callout.warn")).to_contain_text(re.compile(f"should start in.*1 big {role}.*2 ahead {role}"))

    page.go_back()
    press(page, "Edit job 3")
    page.get_by_label("Priority").fill("4")
    owner.submit("true", displayName="later", priority=2)
    expect(page.locator("main")).to_contain_text("4 later")
    page.keyboard.type("0\n")
    eventually(lambda: owner.get("/v1/projects/-/jobs/3")["priority"] == 40)
    press(page, "Cancel job 1", "Cancel the job")
    page.get_by_role("link", name="Ended").click()
    press(page, "Retry job 3")
    eventually(lambda: owner.get("/v1/projects/-/jobs/3")["attempt"] == 2)


@as_roles("member", "admin")
def test_search_changes_and_several_jobs_at_once(server, owner, role, page):
    server.api.post("/v1/pools/local:pause")
    jobs = [owner.submit(["python", "Train.py"], labels={"team": team}, displayName="Ünet") for team in ("a", "a", "b")]
    owner.submit("true")
    page.goto("/#/queue")
    for words, count in (("TRAIN.PY waiting", 3), ("4", 1), (f"ÜNET {role}", 3), ('"\\', 0), ("team=a", 2)):
        type_into(page, "Search jobs", words)
        expect(page.locator("tbody tr")).to_have_count(count)
    page.get_by_label("Select all").check()
    press(page, "Cancel 2 jobs", "Cancel them")
    expect(page.locator("[data-key=Ended] tbody tr")).to_have_count(2)
    page.get_by_label("Select all").check()
    press(page, "Retry 2 jobs")
    expect(page.locator("[data-key=Waiting] tbody tr")).to_have_count(2)

    page.goto("/#/jobs/3")
    changes = {"Time limit": "90m", "Devices for each": 2, "Labels": "x=y", "Not before": "2099-01-01T09:00"}
    fill_in(page, "Edit job 3", {**changes, "Weight": 2, "Preemptible": True, "Keep it": True}, "Save")
    job = owner.get(f"/v1/{jobs[2]['name']}")
    assert (job["timeLimit"], job["resources"]["slots"], job["labels"]) == ("5400s", 2, {"x": "y"})
    assert (job["startAfter"][:4], job["weight"], job["preemptible"], job["keep"]) == ("2099", 2, True, True)
    fill_in(page, "Submit a copy", {"Tasks that start": 2, "Devices for each": 1}, "Submit")
    copy = owner.get("/v1/projects/-/jobs/5")
    assert (copy["command"], copy["replicas"], copy["timeLimit"]) == (["python", "Train.py"], 2, "5400s")


@as_roles("member", "admin")
def test_a_form_that_is_sent_again_after_a_lost_reply_submits_once(server, page):
    page.goto("/#/queue")
    page.route("**/default/jobs?*", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Submit a job").dblclick()
    page.get_by_label("Command", exact=True).fill("true")
    page.get_by_label("Or a share").fill("10Gi")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    press(page, "Submit")
    expect(page.locator("h1")).to_have_text("Job 1 true")
    (job,) = server.api.get("/v1/projects/-/jobs")["jobs"]
    assert job["resources"]["deviceMemory"] == "10Gi"


@as_roles("member", "admin")
def test_a_sweep_is_ranked_and_its_failures_are_run_again(owner, page, open_folder):
    report = 'curl -s -X PUT -H "Authorization: Bearer $CORRAL_TASK_TOKEN" $CORRAL_URL/v1/self/metrics -d'
    command = (
        f"""echo of {{loss}}; {report} '{{"loss": '{{loss}}'}}'; [ {{loss}} != 2 ] || [ -e {open_folder}/fixed ]"""
    )
    array = {"grid": {"loss": [3, '"NaN"', 2, 1], "note": [MARKUP]}, "minSuccesses": 1}
    job = owner.wait(owner.submit(command, array=array), "SUCCEEDED")
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_role("log")).to_contain_text("of 2")
    expect(page.locator(".dots i")).to_have_count(3)
    expect(page.locator(".ticks span")).to_have_text(["1", "2", "3"])
    elements = page.locator(".sortable tbody td:first-child")
    for order in ("3201", "0231"):
        page.locator(".sortable th a").last.click()
        expect(elements).to_have_text(list(order))
    page.get_by_role("link", name="Failed").click()
    expect(elements).to_have_text(["2"])
    (open_folder / "fixed").touch()
    press(page, f"Retry job {job['id']}")
    expect(page.locator(".legend").first).to_have_text("4 succeeded")
    expect(elements).to_have_count(0)

    fill_in(page, "Submit a copy", {"Or a grid": "loss=5, 0.10"}, "Submit")
    assert owner.get("/v1/projects/-/jobs/2")["array"]["grid"] == {"loss": [5, "0.10"]}


@as_roles("member", "admin")
def test_a_form_makes_an_array_with_variables_and_a_copy_asks_for_the_secrets_again(owner, page):
    page.goto("/#/queue")
    values = {
        "Command": 'echo "$CORRAL_ARRAY_INDEX $A $KEY"',
        "Array size": 2,
        "Variables": "A=b=c",
        "Secrets": "KEY=k",
    }
    fill_in(page, "Submit a job", values, "Submit")
    expect(page.get_by_role("log")).to_contain_text("[1] 1 b=c k")

    original = owner.submit('echo "$LINES$A $KEY"', env={"LINES": "x\nA=y\n", "A": "1"}, secrets={"KEY": "old"})
    page.goto(f"/#/jobs/{original['id']}")
    expect(page.get_by_role("log")).to_contain_text("1 old")
    fill_in(page, "Submit a copy", {"Variables": "A=2"}, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("KEY has no value")
    page.get_by_label("Secrets").fill("KEY=new")
    press(page, "Submit")
    expect(page.locator(".log > div")).to_have_text(["x", "A=y", "2 new"])


@as_roles("viewer")
def test_a_viewer_finds_a_sweep_ranks_it_and_saves_its_files(owner, page):
    job = owner.wait(owner.submit("echo {size} > model", array={"grid": {"size": [20, 3]}}, displayName=MARKUP))
    page.get_by_role("link", name="Queue").click()
    type_into(page, "Search jobs", "bold succeeded")
    expect(page.get_by_label("Select all")).to_have_count(0)
    page.get_by_role("link", name=f"{job['id']} {MARKUP}").click()
    page.locator(".sortable th a").last.click()
    expect(page.locator(".sortable tbody td:last-child")).to_have_text(["3", "20"])
    page.get_by_role("link", name="1/").click()
    with page.expect_download() as download:
        press(page, "model")
    assert download.value.path().read_text() == "3\n"


def test_copies_of_a_frameworks_job_and_of_a_list_of_inputs(server, page):
    for options in ("--pytorch=2", "--each=/etc/shells"):
        server.cli("pool", "pause", "local")
        first = server.api.get(f"{server.api.jobs}/{server.cli('submit', options, '--', 'echo', 'x').stdout.strip()}")
        page.goto(f"/#/jobs/{first['id']}")
        expect(page.locator("h1")).to_contain_text(f"Job {first['id']} ")
        fill_in(page, "Submit a copy", {}, "Submit")
        expect(page.locator("dialog")).to_have_count(0)
        copy = server.api.get(server.api.jobs)["jobs"][0]
        kept = ("command", "replicas", "resources", "plugin", "array", "workingDirectory")
        assert (copy["id"] != first["id"], [copy.get(name) for name in kept]) == (True, [first.get(n) for n in kept])


@pytest.mark.heavy
def test_a_notebook_opens_and_its_ssh_command_is_shown(server, page):
    job = server.api.submit(None, plugin={"type": "notebook", "custom": {"python": str(tool("notebook", "python"))}})
    eventually(lambda: server.api.send("POST", f"/v1/{job['name']}:open").status_code == 200)
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.locator(".facts")).to_contain_text(f"corral ssh {job['id']}")
    with page.context.expect_page() as opened:
        press(page, "Open JupyterLab")
    expect(opened.value).to_have_title(re.compile("Jupyter"))
    assert opened.value.evaluate("fetch('/api/contents').then((reply) => reply.status)") == 200
