"""Every page, with every role, with markup in every name that can hold it."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.dashboard.using import MARKUP

# What each page must come to show, and the buttons that it has for an admin, for the work's owner and for a viewer.
PAGES = {
    "fleet": (MARKUP, "Pause Resume Drain", "", ""),
    "hosts/sim-v4-8-0": (MARKUP, "Resume", "", ""),
    "queue": (MARKUP, "Book Submit Edit Cancel", "Submit Edit Cancel", ""),
    "jobs/2": (MARKUP, "Submit Edit Cancel Download", "Submit Edit Cancel Download", "Download"),
    "nodes": ("dev", "Create Stop Delete", "Create Stop Delete", ""),
    "node/demo/tpus/dev": (MARKUP, "Stop Delete", "Stop Delete", ""),
    "queued/demo/tpus/next": ("number 1", "Delete", "Delete", ""),
    "usage": ("Device-hours by day", "Download", "Download", "Download"),
    "events": ("Job running", "", "", ""),
    "accounts": ("Tokens of", "Add Edit Delete Create Revoke", "Create Revoke", "Create Revoke"),
}


@pytest.mark.parametrize(
    ("role", "colours", "width"), [("admin", "light", 1280), ("member", "dark", 1280), ("viewer", "light", 360)]
)
def test_it_offers_what_the_role_allows_and_is_accessible(server, sign_in, role, colours, width):
    admin = server.api
    member = admin.new_account("member", project="demo")
    people = {"admin": admin, "member": member, "viewer": admin.new_account("viewer", "VIEWER", project="demo")}
    admin.post("/v1/projects/other/jobs", {"command": "sleep 600", "displayName": "secret"})
    array = {"grid": {"note": [MARKUP, "x"]}}
    member.submit("echo {note}; sleep 600", displayName=MARKUP, labels={"k": MARKUP}, array=array, timeLimit="1h")
    node = {"acceleratorType": "v4-8", "runtimeVersion": "host", "metadata": {"startup-script": f"echo '{MARKUP}'"}}
    member.settle(member.post("/v2/projects/demo/locations/tpus/nodes", node, nodeId="dev"))
    queued = {"tpu": {"nodeSpec": [{"nodeId": "next", "node": node}]}}
    member.post("/v2/projects/demo/locations/tpus/queuedResources", queued, queuedResourceId="next")
    admin.post("/v1/hosts/sim-v4-8-0:drain", {"reason": MARKUP, "at": "2099-01-01T00:00:00Z"})

    page = sign_in(people[role])
    page.emulate_media(color_scheme=colours)
    page.set_viewport_size({"width": width, "height": 800})
    for place, (text, *buttons) in PAGES.items():
        page.goto("about:blank")
        page.goto(f"/#/{place}")
        expect(page.locator("main")).to_contain_text(text)
        offered = {label.split()[0] for label in page.locator("main button").all_inner_texts()}
        assert offered == set(buttons[list(people).index(role)].split()), place
        assert page.locator("main :is(img, b)").count() == 0, place
        assert ("secret" in page.content()) <= (role == "admin"), place
        assert page.evaluate("document.documentElement.scrollWidth") == width, place
        findings = Axe().run(page)
        assert findings.violations_count == 0, f"{place}: {findings.generate_report()}"
        if place == "queue":
            expect(page.locator("[data-key=Waiting]")).to_contain_text("It is number 1 in its pool's queue.")
        if place == "queue" and role != "admin":
            expect(page.locator("[data-key=Running]")).to_contain_text("another project's job")
