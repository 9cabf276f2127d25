"""What a person does on a page."""

import re

import pytest

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def as_roles(usual, *others):
    """Runs a test as each of these. All but the first run only with --all, which keeps the usual run short."""
    return pytest.mark.parametrize("role", [usual, *(pytest.param(role, marks=pytest.mark.heavy) for role in others)])


def press(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()


def fill_in(page, opener, values, verb):
    press(page, opener)
    for start, value in values.items():
        label = re.compile(f"^{start}")
        control = page.locator("dialog").get_by_label(label)
        for folded in page.locator("dialog details:not([open])", has=page.get_by_label(label)).all():
            folded.locator("summary").click()
        control.check() if value is True else control.fill(str(value))
    press(page, verb)
    # A refusal is then in the dialog's alert.
    page.wait_for_selector("dialog .problem:not(:empty), dialog .secret, body:not(:has(dialog))")


def type_into(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")
