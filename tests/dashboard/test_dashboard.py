"""Signing in, staying live, and the reference, in a real browser."""

from playwright.sync_api import expect

from tests.dashboard.using import MARKUP, press
from tests.harness.api import Api
from tests.harness.proxy import prefix_proxy
from tests.harness.server import ROOT


def test_a_link_signs_in_once_and_a_revoked_token_signs_out(server, page):
    assert page.url == f"{server.url}/#/fleet"
    page.goto(page.link)
    expect(page.locator("#toasts")).to_contain_text("You stay signed in")
    session = Api(server.url, page.evaluate("localStorage.getItem('corral-token')"))
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    session.refused("UNAUTHENTICATED", "GET", "/v1/me")
    page.goto(page.link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    ann = server.api.new_account("ann")
    page.get_by_label("Token").fill(ann.token["token"])
    page.keyboard.press("Enter")
    expect(page.locator("header")).to_contain_text(ann.account)
    other_tab = page.context.new_page()
    other_tab.goto(server.api.post("/v1/me:createSignInLink", {})["url"])
    expect(page.locator("header")).to_contain_text("admin")
    other_tab.goto(ann.post("/v1/me:createSignInLink", {})["url"])
    expect(page.locator("header")).to_contain_text(ann.account)
    other_tab.close()
    server.api.call("DELETE", f"/v1/{ann.token['name']}")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_pages_are_live_and_markup_stays_text(server, page, gate):
    api = server.api
    line = (
        f'echo "$M"; echo kept > "$(echo "$M" | tr / _)"; {gate.wait}; printf "10%%\\r\\033[1m20%%\\n" >&2; sleep 600'
    )
    job = api.submit(line, displayName=MARKUP, env={"M": MARKUP}, labels={"k": MARKUP}, timeLimit="1h")
    api.post("/v1/hosts/sim-v4-8-0:simulateFault", {"deviceId": "sim-v4-8-0-tpu0", "healthy": False})
    expect(page.locator(".device.bad")).to_contain_text("a simulated fault")
    page.locator(".device.bad").click()
    expect(page.locator("[data-key=Devices]")).to_contain_text("a simulated fault")
    expect(page.get_by_role("button", name="Reset")).to_have_count(0)
    page.go_back()
    expect(page.locator(".device.warn")).to_contain_text("Idle")
    page.locator(".device.warn").click()
    expect(page.locator("h1")).to_have_text(f"Job {job['id']} {MARKUP}")
    expect(page.get_by_role("log")).to_have_text(MARKUP)
    expect(page.get_by_role("img", name="Device use over time")).to_be_visible()
    with page.expect_download() as download:
        page.locator("button.plain").click()
    assert download.value.path().read_text() == "kept\n"

    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    server.start()
    gate.open()
    expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\n20%\n")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.route("**/v1/me?*", lambda _: None)
    expect(page.get_by_role("alert")).to_contain_text("does not answer", timeout=30_000)
    page.unroute_all(behavior="ignoreErrors")


def test_light_and_dark_and_the_reference(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    press(page, "Switch between light and dark")
    page.goto("/docs")
    page.locator(".operation-filter-input").fill("create node /v2/")
    expect(page.locator(".opblock-tag")).to_have_count(1)
    page.locator(".opblock-tag").click()
    page.locator(".opblock-summary-control").first.click()
    press(page, "Execute")
    expect(page.locator(".live-responses-table")).to_contain_text("locations/local/nodes/dev")
    expect(page.locator(".curl-command")).to_contain_text("Authorization: Bearer")
    assert background() != light

    page.locator(".operation-filter-input").fill("wait operation /v2/")
    page.locator(".opblock-summary-control", has_text=":wait").click()
    press(page, "Execute")
    expect(page.locator(".live-responses-table")).to_contain_text('"done": true')


def test_a_page_of_another_origin_follows_events(browser, make_server):
    other = make_server("cpu-1").start()
    server = make_server("cpu-1", config=f'[access]\ncors_origins = ["{other.url}"]').start()
    example = (ROOT / "examples/follow_events.js").read_text().replace("export ", "")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{other.url}/healthz")
        with page.expect_request("**/v1/events*"):
            start = f"([url, token]) => {{ {example}; window.next = followEvents(url, token).next(); }}"
            page.evaluate(start, [server.url, server.token])
        server.api.submit("true")
        assert page.evaluate("window.next")["value"]["type"] == "JOB_QUEUED"


def test_it_works_under_a_proxys_path(browser, make_server):
    server = make_server("cpu-1").start()
    job = server.api.wait(server.api.submit("echo 1 > model; [ $CORRAL_ARRAY_INDEX = 0 ]", array={"size": 2}))
    server.stop()
    with prefix_proxy("/team/corral", server.port) as (url, strays), browser.new_context() as context:
        server.env = {"CORRAL_PUBLIC_URL": url}
        server.launch()
        assert server.came_up(), server.output
        page = context.new_page()
        page.goto(server.cli("dashboard", "--no-browser").stdout.strip())
        expect(page.locator("h1")).to_have_text("Fleet")
        page.goto(f"{url}/#/jobs/{job['id']}?folder=0")
        expect(page.locator(".pill.bad", has_text="1 of 2 failed")).to_be_visible()
        with page.expect_download() as download:
            press(page, "model")
        assert download.value.path().read_text() == "1\n"
        page.get_by_role("link", name="API").click()
        expect(page.locator(".opblock-tag").first).to_be_visible()
        assert server.cli("download", job["id"], "0/model", "--link").stdout.startswith(f"{url}/v1/downloads/")
        assert strays == []
