"""Nodes, hosts, bookings, accounts, usage and events."""

import re

from playwright.sync_api import expect

from tests.dashboard.using import MARKUP, as_roles, fill_in, press, type_into
from tests.harness.api import Api
from tests.harness.waiting import eventually


@as_roles("member", "admin")
def test_a_nodes_life(server, role, page):
    page.goto("/#/nodes")
    press(page, "Create a node")
    page.get_by_label("Type").select_option("tpus v4-8")
    page.get_by_label("Name").fill("dev")
    page.get_by_label("Startup script").fill("echo oh $((1 + 1))\nexit 3")
    blocker = server.api.until(server.api.submit("sleep 600", 4, pool="tpus"), "RUNNING")
    press(page, "Create")
    expect(page.get_by_role("alert")).not_to_be_empty()
    expect(page.get_by_label("Startup script")).to_have_value(re.compile("exit 3"))
    page.get_by_label("Queue for devices").check()
    press(page, "Create")
    expect(page.locator("[data-key='Queued resources']")).to_contain_text("Waiting for resources")
    page.get_by_role("link", name="dev").click()
    expect(page.locator(".callout.warn")).to_have_text("It is number 1 in the queue of pool tpus.")
    expect(page.locator(".facts")).to_contain_text("1 \N{MULTIPLICATION SIGN} v4-8")
    server.api.act(blocker, "cancel")
    expect(page.locator("[data-key=Nodes] tbody")).to_contain_text("devReady")
    page.get_by_role("link", name="Nodes").click()
    expect(page.locator("[data-key=nodes]")).to_contain_text(re.compile(f"Ready Startup script failed.*{role}"))
    page.locator("[data-key=nodes]").get_by_role("link", name="dev").click()
    expect(page.get_by_role("log")).to_have_text("oh 2")
    expect(page.locator("[data-key=Workers]")).to_contain_text("Failed with code 3")
    press(page, "Stop dev", "Stop the node", "Start dev")
    expect(page.locator("[data-key='Recent operations']")).to_contain_text("Start dev")
    page.get_by_role("link", name="queued resource dev").click()
    press(page, "Delete queued resource dev", "Delete it")
    expect(page.locator("main")).to_contain_text("No nodes")


def test_hosts_pools_and_bookings(server, page):
    api = server.api
    fill_in(page, "Drain sim-h100-2-0", {"Reason": MARKUP, "Empty by": "2099-01-01T09:00"}, "Drain")
    host = page.locator(".host", has_text="sim-h100-2-0")
    expect(host).to_contain_text(re.compile("Drains at.*0Free1Free"))
    press(page, "Resume sim-h100-2-0", "Pause pool tpus", "Pause the pool")
    eventually(lambda: api.get("/v1/pools/tpus")["paused"])
    api.submit("sleep 600", resources={"deviceMemory": "10Gi"})
    expect(host).to_contain_text("Sharedadmin 10Gi")
    page.get_by_role("link", name="Compact").click()
    expect(page.locator(".dense > div:first-child")).to_have_text(["sim-h100-2-0", "sim-v4-8-0"])
    page.get_by_role("link", name="sim-h100-2-0", exact=True).click()
    expect(page.get_by_role("img", name="Device use over time")).to_be_visible()

    page.get_by_role("link", name="Queue").click()
    fill_in(page, "Book devices", {"Name": "demo", "Until": "2099-01-01T09:00", "For accounts": "admin"}, "Book")
    expect(page.locator(".span.planned")).to_have_attribute("title", re.compile("reservation demo, from"))
    press(page, "Delete booking demo", "Delete the booking")
    eventually(lambda: not api.get("/v1/reservations")["reservations"])
    page.get_by_role("link", name="Events").click()
    type_into(page, "Type, such as", "pool paused")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Pool paused.*tpus.*admin")])


def test_accounts_and_their_tokens(server, page):
    api = server.api
    page.get_by_role("link", name="Accounts").click()
    fill_in(page, "Add an account", {"Name": "bo", "Member of": "a, b", "Most devices": 2}, "Save")
    fill_in(page, "Edit bo", {"Member of": "a", "Viewer of": "c", "Most devices": ""}, "Save")
    made = api.get("/v1/accounts/bo")
    assert (made["projects"], made.get("maxSlots")) == ({"a": "MEMBER", "c": "VIEWER"}, None)
    fill_in(page, "Edit project a", {"Most devices": 3}, "Save")
    assert api.get("/v1/projects/a")["maxSlots"] == 3
    page.get_by_role("link", name="Tokens of bo").click()
    expect(page.get_by_role("heading", name="Tokens of bo")).to_be_visible()
    fill_in(page, "Create a token", {"Description": MARKUP}, "Create")
    bo = Api(server.url, page.locator(".secret").inner_text())
    assert bo.get("/v1/me")["name"] == "accounts/bo"
    press(page, "Done")
    page.get_by_role("button", name="Revoke").click()
    press(page, "Revoke the token")
    eventually(lambda: bo.send("GET", "/v1/me").status_code == 401)


@as_roles("viewer", "member")
def test_a_person_manages_their_own_tokens(server, person, page):
    page.get_by_role("link", name="Accounts").click()
    expect(page.locator("h1")).to_have_text("Your account")
    fill_in(page, "Create a token", {"Description": MARKUP, "Valid for": "1d"}, "Create")
    laptop = Api(server.url, page.locator(".secret").inner_text())
    assert laptop.get("/v1/me")["name"] == f"accounts/{person.account}"
    press(page, "Done")
    page.get_by_role("row", name=MARKUP).get_by_role("button", name="Revoke").click()
    press(page, "Revoke the token")
    eventually(lambda: laptop.send("GET", "/v1/me").status_code == 401)


@as_roles("member", "viewer", "admin")
def test_events_and_usage(server, owner, role, page):
    job = owner.wait(owner.submit("echo hello"))
    server.api.post(
        "/v1/projects/other/jobs", {"command": "true", "pool": "tpus", "startAfter": "2099-01-01T00:00:00Z"}
    )
    page.get_by_role("link", name="Events").click()
    type_into(page, "Type, such as", "job queued")
    expect(page.locator("tbody tr")).to_have_count(2 if role == "admin" else 1)
    page.get_by_role("link", name="job 1").click()
    expect(page.locator("h1")).to_contain_text("echo hello")
    page.locator(".facts").get_by_role("link", name="Events").click()
    expect(page.locator("tbody tr").first).to_contain_text("Job succeeded")
    assert set(page.locator("tbody a").all_inner_texts()) == {"job 1"}

    page.goto("/#/usage?by=pool")
    expect(page.locator("[data-key='Disk use']")).to_contain_text(job["account"])
    with page.expect_download() as download:
        press(page, "Download CSV")
    header, row = download.value.path().read_text().splitlines()
    assert (header[:26], row.split(",")[1]) == ('"day","pool","deviceHours"', '"local"')
    page.get_by_label("Last day").fill("2001-01-31")
    page.get_by_label("First day").fill("2001-01-01")
    expect(page.locator("main")).to_contain_text("Nothing has run in these days")
