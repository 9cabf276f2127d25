import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# It would otherwise call home.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=[*_QUIET, _NO_NAMES]))
        browser.close()
