"""What each toolkit runs where. `sh` stands in for Python; the real toolkits are in tests/frameworks."""

import json
import re

import pytest


def submit(api, toolkit, settings, nodes=2, **query):
    properties = {"nodeCount": nodes, "stdOutErrPathPrefix": "logs", f"{toolkit}Settings": settings}
    return api.post(api.jobs, {"plugin": {"type": "batchai", "custom": {"properties": properties}}}, **query)


def script(tmp_path, text, **more):
    (path := tmp_path / "my script.py").write_text(text)
    return {"pythonInterpreterPath": "sh", "pythonScriptFilePath": str(path), **more}


def outputs(api, job):
    api.wait(job, "SUCCEEDED")
    names = [name for name in api.files(job, output="stdouterr") if name.startswith("stdout")]
    return {name: api.file(job, name, output="stdouterr").split() for name in names}


def test_pytorch_spreads_its_processes_over_whole_hosts(api, tmp_path):
    text = "echo $1 $RANK $LOCAL_RANK $WORLD_SIZE $CORRAL_HOST $CORRAL_DEVICES $AZ_BATCHAI_PYTORCH_BACKEND"
    job = submit(api, "pyTorch", script(tmp_path, text, processCount=3, commandLineArgs="$AZ_BATCHAI_TASK_INDEX"))
    printed, tasks = outputs(api, job), api.tasks(job)
    first, second = ([task["host"], ",".join(task["deviceIds"]), "gloo"] for task in tasks)
    assert (len({task["host"] for task in tasks}), [len(task["deviceIds"]) for task in tasks]) == (2, [4, 4])
    assert printed == {
        "stdout-0.txt": ["0", "0", "0", "3", *first],
        "stdout-1.txt": ["1", "1", "1", "3", *first],
        "stdout-2.txt": ["2", "2", "0", "3", *second],
    }
    failing = script(tmp_path, "[ $RANK = 1 ] && exit 6; sleep 600", processCount=3)
    assert api.wait(submit(api, "pyTorch", failing), "FAILED")["exitCode"] == 6


def test_a_job_that_is_cancelled_as_it_starts_does_not_use_its_grace_period(api):
    properties = {"nodeCount": 1, "stdOutErrPathPrefix": "logs", "customToolkitSettings": {"commandLine": "sleep 600"}}
    body = {"plugin": {"type": "batchai", "custom": {"properties": properties}}, "gracePeriod": "5m"}
    # The requests in between move the cancel across the first milliseconds of the node's script.
    for requests in [*range(8)] * 3:
        job = api.post(api.jobs, body)
        for _ in range(requests):
            api.tasks(job)
        api.wait(api.act(job, "cancel"), "CANCELLED")


def test_parameter_servers_outlast_every_worker_and_then_end(api, tmp_path):
    text = """echo $1 $AZ_BATCHAI_WORKER_HOSTS $AZ_BATCHAI_PS_HOSTS "$(echo "$TF_CONFIG" | tr -d ' ')"
        cd $AZ_BATCHAI_SHARED_JOB_TEMP
        case $1 in
        ps) while :; do touch alive; sleep 0.02; done ;;
        master) touch master ;;
        worker) for _ in $(seq 20); do until [ -e master ] && rm alive 2>&-; do sleep 0.02; done; done ;;
        esac"""
    roles = {
        "masterCommandLineArgs": "master",
        "workerCommandLineArgs": "worker",
        "parameterServerCommandLineArgs": "ps",
    }
    printed = outputs(api, submit(api, "tensorFlow", script(tmp_path, text, **roles)))
    assert {name: words[0] for name, words in printed.items()} == {
        "stdout-ps-0.txt": "ps",
        "stdout-wk-0.txt": "master",
        "stdout-wk-1.txt": "worker",
    }
    _, workers, servers, config = printed["stdout-wk-1.txt"]
    cluster = {"ps": [servers], "worker": workers.split(",")}
    assert json.loads(config) == {"cluster": cluster, "task": {"type": "worker", "index": 1}, "environment": "cloud"}
    assert len({servers, *cluster["worker"]}) == 3


@pytest.mark.parametrize(
    ("toolkit", "settings", "kind", "line"),
    [
        ("chainer", {"pythonScriptFilePath": "t.py", "commandLineArgs": "-g"}, "mpiexec -n 2", "python t.py -g"),
        ("horovod", {"pythonScriptFilePath": "t.py", "processCount": 8}, "mpiexec -n 8", "python t.py"),
        ("customMpi", {"commandLine": "a | b", "processCount": 3}, "mpiexec -n 3", "a | b"),
        (
            "cntk",
            {"configFilePath": "c d.cntk", "commandLineArgs": "x=1"},
            "mpiexec -n 2",
            "cntk configFile='c d.cntk' x=1",
        ),
        ("caffe", {"configFilePath": "$AZ_X/s", "processCount": 1}, "main", 'caffe train --solver="${AZ_X}/s"'),
        ("caffe2", {"pythonScriptFilePath": "t.py", "pythonInterpreterPath": "python2"}, "main", "python2 t.py"),
        ("pyTorch", {"pythonScriptFilePath": "t.py", "communicationBackend": "MPI"}, "mpiexec -n 2", "python t.py"),
    ],
)
def test_each_toolkits_line(api, toolkit, settings, kind, line):
    (role,) = submit(api, toolkit, settings, validateOnly=True)["launchPlan"]["roles"]
    assert (role["replicas"], role["command"][2], role["command"][5]) == (2, kind, line)


def test_a_job_json_as_people_wrote_them(make_server, tmp_path):
    (share := tmp_path / "share/sub").mkdir(parents=True)
    (share / "go.sh").write_text("echo $RATE $FLAG > $AZ_BATCHAI_OUTPUT_MODEL/m; cat $AZ_BATCHAI_INPUT_ALL/sub/go.sh")
    config = (
        f'[volumes.scripts]\npath = "{share.parent}"\n[containers]\ncommand = []\n[pools.local]\nimages_on_host = true'
    )
    server = make_server("h100-8", config=config).start()
    mounts = [
        {"azureFileUrl": "https://<ACCOUNT>.file.core.windows.net/scripts/sub", "relativeMountPath": "s"},
        {"azureFileUrl": "https://<ACCOUNT>.file.core.windows.net/logs", "relativeMountPath": "logs"},
    ]
    properties = {
        "nodeCount": 1,
        "cntkSettings": {
            "pythonInterpreterPath": "sh",
            "pythonScriptFilePath": "$AZ_BATCHAI_JOB_MOUNT_ROOT/s/go.sh",
            "process_count": 2,
        },
        "stdOutErrPathPrefix": "$AZ_BATCHAI_JOB_MOUNT_ROOT/logs",
        "inputDirectories": [{"id": "ALL", "path": "$AZ_BATCHAI_MOUNT_ROOT/scripts"}],
        "outputDirectories": [
            {"id": "MODEL", "pathPrefix": "${AZ_BATCHAI_MOUNT_ROOT}/scripts/", "pathSuffix": "Models"}
        ],
        "environmentVariables": [
            {"name": "RATE", "value": 0.125},
            {"name": "FLAG", "value": True},
            {"name": "D", "value": "$AZ_BATCHAI_MOUNT_ROOT/nfs/x"},
        ],
        "mountVolumes": {"azureFileShares": mounts},
        "containerSettings": {"imageSourceRegistry": {"image": "microsoft/cntk:2.5.1"}},
    }
    text = json.dumps({"$schema": "job.json", "properties": properties}, indent=2).replace("0.125", "0.10")
    (file := tmp_path / "job.json").write_text(text, "utf-16", newline="\r\n")
    plan = server.cli("submit", "-f", file, "--dry-run")
    assert "node: 1 task with slots=8, on the host instead of microsoft/cntk:2.5.1" in plan.stdout
    assert '$ sh "${AZ_BATCHAI_JOB_MOUNT_ROOT}/s/go.sh"' in plan.stdout
    assert "'process_count' is ignored; did you mean 'processCount'?" in plan.stderr
    assert "no volume 'logs'" in plan.stderr
    assert ("no volume 'nfs'" in plan.stderr, "no volume 's" in plan.stderr) == (True, False)
    assert 'D="$AZ_BATCHAI_MOUNT_ROOT/nfs/x"' in plan.stdout
    assert re.search(r"Input ALL +\$AZ_BATCHAI_MOUNT_ROOT/scripts", plan.stdout)
    assert server.cli("run", "-f", file).stdout == (share / "go.sh").read_text()
    (model,) = share.parent.glob("corral/demo/jobs/unnamed/*/outputs/Models/m")
    assert model.read_text() == "0.10 true\n"
    server.cli("download", "1", "--to", tmp_path / "got")
    assert sorted(each.name for each in (tmp_path / "got").rglob("*") if each.is_file()) == [
        "m",
        "stderr.txt",
        "stdout.txt",
    ]
