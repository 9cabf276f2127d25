import contextlib

import pytest
from playwright.sync_api import expect

from tests.harness.browser import chromium


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.xdist_group("browser"))


@pytest.fixture(scope="module")
def browser():
    """Not for longer: while Playwright runs, no other test in this process can start an event loop."""
    with chromium() as made:
        yield made


@pytest.fixture
def server(make_server):
    config = '[devices]\nstats_interval = "0.1s"\nhistory = "60s"\n[pools.local]\nidle_after = "0.2s"\nidle_below = 100'
    return make_server("h100-2", "v4-8@tpus", config=config).start()


@pytest.fixture
def sign_in(browser, server):
    """Gives a page for an account. No script may fail or be injected, and nothing may be fetched from elsewhere."""
    problems = []
    with contextlib.ExitStack() as contexts:

        def sign_in(api):
            page = contexts.enter_context(browser.new_context(base_url=server.url)).new_page()
            page.on("pageerror", problems.append)
            page.on("dialog", problems.append)
            page.on("request", lambda request: server.url in request.url or problems.append(request.url))
            page.link = api.post("/v1/me:createSignInLink", {})["url"]
            page.goto(page.link)
            expect(page.locator("h1")).to_have_text("Fleet")
            return page

        yield sign_in
    assert [problem for problem in problems if not str(problem).startswith("data:")] == []


@pytest.fixture
def role():
    """`as_roles` replaces this."""
    return "admin"


@pytest.fixture
def person(server, role):
    """A client for whoever is at the page. The name is fixed, since a search also looks in accounts' names."""
    server.api.project = "default"
    return server.api if role == "admin" else server.api.new_account(role, role.upper(), random_suffix=False)


@pytest.fixture
def owner(server, role, person):
    """A client that submits the work which the person looks at."""
    return server.api if role == "viewer" else person


@pytest.fixture
def page(person, sign_in):
    return sign_in(person)
