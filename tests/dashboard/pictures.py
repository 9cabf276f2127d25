"""Saves a picture of each page, in light, in dark and at a phone's width, with a simulated lab's work."""

import argparse
import contextlib
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.dashboard.using import press
from tests.harness.api import Api
from tests.harness.browser import chromium
from tests.harness.server import Server

LOOKS = {"light": ("light", 1280), "dark": ("dark", 1280), "phone": ("light", 375)}
# A page's address, and the button that opens a form on it.
VIEWS = {
    "fleet": ("fleet", None),
    "compact": ("fleet?view=compact", None),
    "host": ("hosts/sim-h100-8-2", None),
    "queue": ("queue", None),
    "ended": ("queue?show=ended", None),
    "submit": ("queue", "Submit a job"),
    "sweep": ("jobs/1", None),
    "failed": ("jobs/2", None),
    "search": ("jobs/2?find=epoch+7", None),
    "running": ("jobs/3", None),
    "waiting": ("jobs/7", None),
    "edit": ("jobs/7", "Edit job 7"),
    "nodes": ("nodes", None),
    "node": ("node/vision/tpus/dev", None),
    "queued": ("queued/nlp/tpus/eval", None),
    "usage": ("usage", None),
    "events": ("events", None),
    "accounts": ("accounts", None),
}
_CONFIG = '[devices]\nstats_interval = "0.5s"\nhistory = "60s"'
_TRAINING = r"""
seq -f 'epoch %g: checkpoint saved' 12 | tee train.log
printf '\033[32mvalidation accuracy 0.764\033[0m\n'
printf ' 10%%|#         |\r 40%%|####      |' >&2
sleep 3600
"""
_FAILING = r"""
seq -f 'epoch %g: checkpoint saved' 80
[ $CORRAL_RANK = 1 ] || exec sleep 3600
printf 'Traceback (most recent call last):\n  File "train.py", line 88\nOutOfMemoryError: CUDA out of memory\n' >&2
seq -f 'warning: rank %g has lost its peer' 100 >&2
exit 1
"""
_SWEEP = """
[ {rate}-{depth} != 0.1-24 ] || { echo "ValueError: the loss is NaN" >&2; exit 1; }
loss=$(awk 'BEGIN { print 0.2 + (log({rate}) + 6) ^ 2 / 20 + 3 / {depth} }')
curl -s -X PUT -H "Authorization: Bearer $CORRAL_TASK_TOKEN" $CORRAL_URL/v1/self/metrics -d "{\\"loss\\": $loss}"
"""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.dashboard.pictures", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=VIEWS, help="repeatable")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder, "data"), "3xh100-8", "2xv4-8@tpus", config=_CONFIG)
        with contextlib.closing(server.start()), chromium() as browser:
            fill(server)
            page = browser.new_page(base_url=server.url)
            page.goto(server.api.post("/v1/me:createSignInLink", {})["url"])
            page.wait_for_selector("main h1")
            for view in options.only or VIEWS:
                save(page, view, options.folder)


def save(page, view, folder):
    place, button = VIEWS[view]
    page.goto("about:blank")
    page.goto(f"/#/{place}")
    page.wait_for_selector("main h1")
    if page.locator(".output").count():
        page.wait_for_selector(".log > *, .log[data-empty]")
    if button:
        press(page, button)
        page.wait_for_selector("dialog")
    for look, (colours, width) in LOOKS.items():
        page.emulate_media(color_scheme=colours)
        page.set_viewport_size({"width": width, "height": 800})
        page.screenshot(path=folder / f"{view}-{look}.png", full_page=not button)


def fill(server):
    admin = server.api
    vision, speech, nlp = (team_account(server, name) for name in ("vision", "speech", "nlp"))
    grid = {"rate": [0.0001, 0.001, 0.01, 0.1], "depth": [6, 12, 24]}
    nlp.wait(nlp.submit(_SWEEP, displayName="learning rates", array={"grid": grid}))
    speech.wait(speech.submit(_FAILING, 4, displayName="conformer", replicas=2))

    def submit(team, name, slots, limit, **more):
        return team.submit(_TRAINING, slots, displayName=name, timeLimit=limit, **more)

    submit(vision, "resnet-152", 8, "3h", labels={"data": "imagenet"})
    submit(speech, "whisper fine-tune", 4, "90m")
    submit(nlp, "ablation", 2, "45m", array={"size": 12, "parallelism": 3})
    submit(speech, "notebook", None, "2h", resources={"deviceMemory": "20Gi"})
    submit(nlp, "llm pretraining", 8, "4h", replicas=2)
    submit(vision, "segmentation", 6, "2h")
    speech.until(submit(speech, "vocoder", 4, "1h"), "RUNNING")

    script = "echo installing packages; echo 'no such package' >&2; exit 1"
    node = {"acceleratorType": "v4-16", "runtimeVersion": "host", "metadata": {"startup-script": script}}
    vision.settle(vision.post(f"{vision.location('tpus')}/nodes", node, nodeId="dev"))
    queued = {"tpu": {"nodeSpec": [{"nodeId": "eval", "node": node}]}}
    nlp.post(f"{nlp.location('tpus')}/queuedResources", queued, queuedResourceId="eval")

    def in_days(days):
        return (datetime.now(UTC) + timedelta(days)).isoformat()

    booking = {"slots": 8, "accounts": ["nlp"], "startTime": in_days(3), "endTime": in_days(4)}
    admin.post("/v1/reservations", booking, reservationId="deadline")
    admin.post("/v1/hosts/sim-h100-8-1:drain", {"reason": "a new fan", "at": in_days(2)})
    admin.post("/v1/hosts/sim-h100-8-2:simulateFault", {"deviceId": "sim-h100-8-2-gpu7", "healthy": False})


def team_account(server, name):
    server.api.post("/v1/accounts", {"osUser": "nobody", "projects": {name: "MEMBER"}, "maxSlots": 24}, accountId=name)
    return Api(server.url, server.api.post(f"/v1/accounts/{name}/tokens")["token"], name)


if __name__ == "__main__":
    main()
