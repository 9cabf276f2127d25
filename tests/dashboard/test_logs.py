"""Reading, searching and saving logs."""

import re

from playwright.sync_api import expect

from tests.dashboard.using import as_roles, press, type_into

# Task 1 fails, with 2,000 warnings after its traceback. Every task has written a megabyte before that.
FAILING_GANG = r"""
seq -f 'step %06g é' 70000
[ $CORRAL_RANK = 1 ] || exec sleep 600
printf 'Traceback (most recent call last):\nValueError: the needle\n' >&2
seq -f 'warning %g, which says nothing that anyone would want to read' 2000 >&2
exit 1
"""
BARS = r"""
printf '\033[31mred\033[0m plain\n'
for step in 1 2 3; do printf "\router $step\n\rinner $step\033[A"; done
printf '\n\n\303'
"""


@as_roles("viewer", "member", "admin")
def test_a_failed_job_opens_at_its_error_and_any_part_can_be_reached(owner, page):
    job = owner.wait(owner.submit(FAILING_GANG, replicas=2), "FAILED")
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.locator(".marked")).to_have_text("Traceback (most recent call last):")
    expect(page.locator(".marked + div")).to_be_in_viewport()
    expect(page.get_by_label("Task", exact=True)).to_have_value("1")

    page.get_by_role("link", name="End of both streams").click()
    expect(page.get_by_role("log")).to_contain_text("warning 2000,")
    expect(page.locator(".output")).to_contain_text("Only the end is shown")
    page.get_by_role("link", name=re.compile("task 1's stdout")).click()
    expect(page.get_by_role("log")).to_contain_text("step 000001 é")
    page.get_by_label("Place in the log").fill("500008")
    expect(page.get_by_role("log")).to_contain_text("step 035000 é")
    assert "\ufffd" not in page.get_by_role("log").inner_text()

    type_into(page, "Search the output", "STEP 06999")
    expect(page.locator(".output").get_by_role("status")).to_contain_text("10 lines match")
    page.get_by_role("link", name="step 069995").click()
    expect(page.locator(".marked")).to_have_text("step 069995 é")
    with page.expect_download() as download:
        press(page, "Download the output")
    assert download.value.suggested_filename == f"job-{job['id']}-1.log"
    assert download.value.path().read_text() == owner.logs(job, task="1")


@as_roles("viewer", "admin")
def test_colours_bars_and_split_characters_look_as_in_a_terminal(owner, page, gate):
    job = owner.submit(f"{BARS}{gate.wait}; printf '\\251\\n'")
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.locator(".log > div")).to_have_text(["red plain", "outer 3", "inner 3"])
    expect(page.locator(".log span")).to_have_css("color", "rgb(255, 123, 114)")
    gate.open()
    expect(page.locator(".log > div").last).to_have_text("é")
    page.goto(f"/#/jobs/{owner.wait(owner.submit('true'))['id']}")
    expect(page.get_by_role("log")).to_have_attribute("data-empty", "It has written nothing.")


def test_a_flood_is_cut_and_says_so(owner, page, gate):
    job = owner.submit(f"echo first; {gate.wait}; seq 2000000")
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_role("log")).to_have_text("first")
    gate.open()
    expect(page.locator(".log > div").last).to_have_text("2000000")
    assert page.locator(".log > div").count() <= 2000
    expect(page.locator(".output")).to_contain_text("Only the end is shown")


@as_roles("viewer", "member", "admin")
def test_a_search_covers_every_task_of_a_large_array(owner, page):
    job = owner.wait(owner.submit("echo result $((CORRAL_ARRAY_INDEX * 2))", 0, array={"size": 70}))
    page.goto(f"/#/jobs/{job['id']}?stream=stdout")
    expect(page.get_by_role("log")).to_have_text("result 0")
    type_into(page, "Search the output", "result 138")
    page.get_by_role("link", name="task 69's stdout result 138").click()
    expect(page.locator(".marked")).to_have_text("result 138")
