import base64
import json

from app.services.files.log_position import LogChunk
from app.services.files.log_search import LogSearch
from tests.harness.waiting import eventually


def test_streams_tasks_and_offsets(api):
    job = api.wait(api.submit("echo out$CORRAL_RANK; echo err$CORRAL_RANK >&2", replicas=2))
    assert api.logs(job) == "[0] out0\n[0] err0\n[1] out1\n[1] err1\n"
    assert api.logs(job, task=1) == "out1\nerr1\n"
    assert api.logs(job, task=1, stream="stderr", offset=2) == "r1\n"
    assert api.logs(job, task=1, stream="stderr", offset=10**15) == ""
    path = f"/v1/{job['name']}/logs"
    assert api.refused("INVALID_ARGUMENT", "GET", path, offset=2).startswith("offset:")
    assert api.refused("NOT_FOUND", "GET", path, task="../0").startswith("task:")
    assert api.refused("NOT_FOUND", "GET", path, attempt=2).startswith("attempt:")


def test_bytes_arrive_as_they_were_written(api):
    job = api.wait(api.submit(r"echo one; printf '\377\000two\r' > /dev/stdout; seq 200000 >&2"))
    assert api.send("GET", f"/v1/{job['name']}/logs", stream="stdout").content == b"one\n\xff\0two\r"
    assert api.logs(job, stream="stderr").split() == [str(n) for n in range(1, 200_001)]


def test_following_starts_in_the_queue_and_goes_through_retries(api, gate, tmp_path):
    blocker = api.submit(["sleep", "600"], pool="one")
    job = api.submit(f"echo a$CORRAL_ATTEMPT; {gate.wait}; echo b; exit 1", pool="one", maxRetries=1)
    with api.http.stream("GET", f"/v1/{job['name']}/logs?follow=true") as response:
        lines = response.iter_lines()
        api.act(blocker, "cancel")
        assert next(lines) == "a1"
        gate.open()
        assert list(lines) == ["b", "a2", "b"]


def test_a_stream_resumes_from_its_positions(api):
    job = api.wait(api.submit("echo hello", replicas=2))
    positions = [{"attempt": 1, "task": "0", "stream": "stdout", "offset": 3}]
    *chunks, last = map(json.loads, api.post(f"/v1/{job['name']}:streamLogs", {"positions": positions}).splitlines())
    assert [(c["task"], c["offset"], base64.b64decode(c["data"])) for c in chunks] == [
        ("0", 3, b"lo\n"),
        ("1", 0, b"hello\n"),
    ]
    assert last == {"end": True}


def test_a_long_log_keeps_its_newest_part_at_the_same_offsets(make_server):
    server = make_server("cpu-1", config='[limits]\nlog_size = "256Ki"').start()
    job = server.api.wait(server.api.submit("echo early >&2; seq 1000000"))
    whole = "".join(f"{n}\n" for n in range(1, 1_000_001))
    notice, _, kept = server.api.logs(job, stream="stdout").partition("\n")
    assert notice.startswith("corral: the first ")
    assert whole.endswith(kept)
    assert 250 * 1024 < len(kept) < 300 * 1024
    assert server.api.logs(job, stream="stdout", offset=len(whole) - 8) == "1000000\n"
    assert server.api.logs(job, stream="stderr") == "early\n"
    assert sum(file.stat().st_blocks for file in server.folder.glob("logs/jobs/*/*")) * 512 < 400 * 1024


def test_limits_on_streams_and_waiting_jobs_name_themselves(make_server, gate):
    api = make_server("cpu-1", config="[limits]\nstreams_per_account = 1\nwaiting_jobs_per_account = 1").start().api
    job = api.until(api.submit(gate.wait), "RUNNING")
    wait = (f"/v1/{job['name']}:wait", {"timeout": "0s"})
    with api.http.stream("GET", f"/v1/{job['name']}/logs?follow=true"):
        assert "limits.streams_per_account" in api.refused("RESOURCE_EXHAUSTED", "POST", *wait)
    eventually(lambda: api.send("POST", *wait).status_code == 200)

    api.submit("true")
    assert "limits.waiting_jobs_per_account" in api.refused("RESOURCE_EXHAUSTED", "POST", api.jobs, {"command": "true"})


def search(api, job, *texts, **choices):
    return json.loads(api.post(f"/v1/{job['name']}:searchLogs", {"texts": texts, **choices}).splitlines()[-1])


def test_a_search_finds_each_line_once_with_its_place(api):
    job = api.wait(
        api.submit(r"printf 'a.b Error error\naxb\n10%%\rÉ ERROR\377'; echo error$CORRAL_RANK >&2", replicas=2)
    )
    found = search(api, job, "error", task="1")
    assert sorted((each["stream"], each["offset"], each["line"]) for each in found["matches"]) == [
        ("stderr", 0, "error1"),
        ("stdout", 4, "a.b Error error"),
        ("stdout", 27, "É ERROR\ufffd"),
    ]
    assert (found["count"], found["bytesRead"], found["end"]) == (3, 40, True)
    assert [each["task"] for each in search(api, job, "a.b", "É", stream="stdout")["matches"]] == ["0", "0", "1", "1"]
    assert search(api, job, "a.b", tail=10)["count"] == 0
    for texts in ([], [""], ["two\nlines"], ["x\n"], ["x" * 201]):
        assert "texts" in api.refused("INVALID_ARGUMENT", "POST", f"/v1/{job['name']}:searchLogs", {"texts": texts})


def test_of_many_matches_a_search_counts_all_and_gives_the_first_and_the_last(api):
    found = search(api, api.wait(api.submit("seq 200000")), "7")
    lines = [str(number) for number in range(1, 200_001) if "7" in str(number)]
    assert found["count"] == len(lines)
    assert [each["line"] for each in found["matches"]] == lines[:100] + lines[-100:]


def test_a_search_finds_text_wherever_the_chunks_are_cut():
    data = b"needle\n" + b"x" * 40_000 + b"needle" + b"x" * 40_000 + b"\nneedle needle"
    for size in (1000, 97, 40_010, 23_625, 23_627, 2**16):
        log_search = LogSearch(["needle"])
        for offset in range(0, len(data), size):
            log_search.feed(LogChunk(1, (1, "0", "stdout"), offset, data[offset : offset + size]))
        log_search.finish()
        assert [match.offset for match in log_search.matches] == [0, 40_007, 80_014], size
