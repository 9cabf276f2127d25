"""The dashboard with a flood of output, and with a log of 1 GiB."""

import contextlib
import sys

from benchmarks.rig import Figure, timed
from tests.harness.browser import chromium
from tests.harness.server import Server

_LINE = "step 1234567 loss 0.123456 and the other words that a training program writes on a line"
_LARGE = 2**30
_PATIENCE = 120_000
_FLOOD = f"""
import sys, time
for tick in range(100):
    sys.stdout.write("{_LINE:99}\\n" * 10_000)
    time.sleep(0.1)
"""
# Resolves to the longest time, in eight seconds, that the page could not answer.
_LONGEST_STALL = """async () => {
    let longest = 0;
    for (const end = performance.now() + 8000; performance.now() < end; ) {
        const began = performance.now();
        await new Promise((resolve) => setTimeout(resolve));
        longest = Math.max(longest, performance.now() - began);
    }
    return longest;
}"""


def dashboard_logs(_, folder):
    with contextlib.closing(Server(folder / "dashboard-logs", "h100-2").start()) as server, chromium() as browser:
        api, page = server.api, browser.new_page(base_url=server.url)
        page.goto(api.post("/v1/me:createSignInLink", {})["url"])
        page.wait_for_selector("main h1")
        page.goto(f"/#/jobs/{api.submit([sys.executable, '-c', _FLOOD])['id']}")
        page.wait_for_selector(".log > div")
        yield Figure("Dashboard's longest stall, 10 MB of output a second", page.evaluate(_LONGEST_STALL), "ms")
        yield from _large_log(api, page)


def _large_log(api, page):
    job = api.wait(api.submit(f"echo needle; yes '{_LINE}' | head -c {_LARGE - 7}"))

    def seconds_to_show(query, text):
        page.goto("about:blank")

        def show():
            page.goto(f"/#/jobs/{job['id']}?{query}")
            page.locator(".output").get_by_text(text).wait_for(timeout=_PATIENCE)

        return timed(show)

    def download():
        with page.expect_download() as started:
            page.get_by_role("button", name="Download the output").click()
        assert started.value.path().stat().st_size == _LARGE

    middle = seconds_to_show(f"stream=stdout&at={_LARGE // 2}", f"Bytes {_LARGE // 2:,} to")
    yield Figure("Dashboard, to the middle of a log of 1 GiB", 1000 * middle, "ms")
    yield Figure("Dashboard, searching that log for one line", seconds_to_show("find=needle", "1 line matches"), "s")
    yield Figure("Dashboard, searching it for a word of every line", seconds_to_show("find=loss", "lines match"), "s")
    yield Figure("Dashboard, downloading it", timed(download), "s")
