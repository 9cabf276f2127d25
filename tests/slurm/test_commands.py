"""What Slurm's commands do with Corral that a real Slurm cannot judge."""

import json
import os
import signal
import socket
import ssl

from tests.harness.terminal import Terminal
from tests.harness.waiting import eventually, is_running, lines_of, written_pids
from tests.slurm.conftest import only_on

local = only_on("local")


def job_of(server, printed):
    return server.api.get(f"{server.api.jobs}/{printed.split()[-1]}")


def write_script(path, *lines):
    path.write_text("\n".join(["#!/bin/bash", *lines, ""]))


@local
def test_the_commands_are_written_only_where_asked_and_replace_nothing(server, tmp_path):
    assert "export PATH=" in server.cli("slurm-commands", tmp_path / "bin").stderr
    server.cli("slurm-commands", tmp_path / "bin")
    assert sorted(os.listdir(tmp_path / "bin")) == ["sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"]
    (tmp_path / "squeue").write_text("a real one")
    assert "is not Corral's" in server.cli("slurm-commands", tmp_path, expect=1).stderr
    assert sorted(os.listdir(tmp_path)) == ["bin", "squeue"]


@local
def test_a_bad_script_is_named_with_its_line_and_nothing_is_submitted(server, sh, tmp_path):
    good = "#!/bin/bash\n#SBATCH -J fine\n{}\ntrue\n"
    refusals = {
        good.format("#SBATCH --time=soon").encode(): "job.sh, line 3: --time=soon should be minutes",
        good.format("#SBATCH --nodez=2").encode(): "job.sh, line 3: --nodez is not an option",
        good.format("#SBATCH --mem = 4G").encode(): "job.sh, line 3: '4G' is neither",
        good.format("#SBATCH --image=torch").encode(): "job.sh, line 3: --image=torch is not supported",
        good.format("#SBATCH -d aftercorr:1").encode(): "job.sh, line 3: --dependency=aftercorr:1 is not supported",
        good.format("#SBATCH --gres=gpu:v100:1").encode(): "line 3: --gres=gpu:v100:1 matches no device",
        good.format("#SBATCH -N3").encode(): "the largest shape that fits is 2 tasks",
        good.format("").replace("\n", "\r\n").encode(): "Windows line endings",
        good.format("").encode("utf-16"): "as Windows does",
        good.format("").encode("utf-8-sig"): "as Windows adds",
        b"echo no first line\n": "must start with #!",
    }
    for script, problem in refusals.items():
        (tmp_path / "job.sh").write_bytes(script)
        assert problem in sh("sbatch job.sh", expect=1)
    assert server.api.get(server.api.jobs)["jobs"] == []


@local
def test_what_cannot_matter_is_noted_once_and_stays_out_of_the_jobs_files(server, sh, tmp_path):
    steps = ["srun --cpu-bind=cores echo step"] * 2
    write_script(tmp_path / "job.sh", "#SBATCH --qos=high", "#SBATCH --qos=low -L scratch", *steps)
    printed = sh("sbatch --wait -o out job.sh 2>&1")
    assert printed.count("--qos") == 1
    assert lines_of(tmp_path / "out") == ["step", "step"]
    logs = server.api.logs(job_of(server, printed))
    assert (logs.count("--cpu-bind has no effect"), logs.count("step\n")) == (1, 2)


@local
def test_requests_become_resources(server, sh):
    wanted = {
        "--gres=gpu:2 -c 3 --ntasks-per-node=2 --mem-per-cpu=1G": (1, {"slots": 2, "cpus": 6, "memory": "6Gi"}),
        "-n 6 --gpus-per-task=1 --mem-per-gpu=512": (2, {"slots": 3, "cpus": 3, "memory": "1536Mi"}),
        "-N2 --gpus=3 --cpus-per-gpu=4 --mem=0": (2, {"slots": 2, "cpus": 8}),
        "--gpus-per-socket=2 --sockets-per-node=2 -C '[a100|h100]&gpu'": (1, {"slots": 4, "cpus": 1}),
        "--exclusive": (1, {"slots": 4, "cpus": 64}),
        "-p local,small -G nvidia_a100_40gb:1": (1, {"slots": 1, "cpus": 1}),
        "-p cores -c 3": (1, {"slots": 3}),
    }
    for options, size in wanted.items():
        job = job_of(server, sh(f"sbatch -b tomorrow {options} --wrap true"))
        assert (job["replicas"], job["resources"]) == size, options


@local
def test_corral_submit_reads_the_directives_and_its_own_options_win(server, sh, tmp_path):
    report = 'echo "$SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID $SLURM_GPUS_ON_NODE $1 $(cat)"'
    write_script(tmp_path / "job.sh", "#SBATCH -J header --gres=gpu:3 --array=5 -t 7", report)
    assert sh("corral run job.sh a").endswith("header 5 3 a \n")
    assert sh("echo in | corral run -n 2 --name typed -- bash -e job.sh b").endswith("typed 5 2 b in\n")
    assert job_of(server, sh("corral submit bash <job.sh"))["timeLimit"] == "420s"
    assert "would be ignored here" in sh("corral submit 'cd . && bash job.sh'", expect=1)


def test_a_job_requeues_itself_and_its_files_are_its_users(server, commands, open_folder):
    open_folder.chmod(0o777)
    ann = server.api.new_account("ann")
    commands.environment |= {"CORRAL_URL": server.url, "CORRAL_TOKEN": ann.token["token"]}
    secret = "# the script's secret"
    again = '[ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; exit 0; }'
    write_script(
        open_folder / "job.sh", "#SBATCH -N2 -a 4 -o out --open-mode=append", secret, "srun id -u", again, "env"
    )
    job = job_of(server, commands.run("sbatch --wait job.sh", open_folder))
    user = 65534 if os.geteuid() == 0 else os.geteuid()
    assert (lines_of(open_folder / "out").count(str(user)), (open_folder / "out").stat().st_uid) == (4, user)
    assert "SLURM_RESTART_COUNT=1" in server.api.logs(job)
    assert secret not in json.dumps(job)
    assert job["secretNames"] == []


@local
def test_a_script_submits_its_successor_with_a_token_that_it_cannot_print(server, commands, sh, tmp_path):
    commands.environment |= {"CORRAL_URL": server.url, "CORRAL_TOKEN": server.token}
    path = commands.environment["PATH"]
    successor = "sbatch -o next -d afterok:$SLURM_JOB_ID --wrap 'echo \"[$SLURM_NTASKS]\"' >id"
    write_script(tmp_path / "job.sh", "#SBATCH -n2 -o out", f"PATH={path}", "srun env", successor)
    sh("sbatch --wait job.sh")
    server.api.wait(job_of(server, (tmp_path / "id").read_text()), "SUCCEEDED")
    assert lines_of(tmp_path / "next") == ["[]"]
    assert "SLURM_STEP_ID=0" in lines_of(tmp_path / "out")
    assert server.token not in (tmp_path / "out").read_text()


def test_the_script_is_warned_of_the_time_limit_and_then_times_out(server, sh, tmp_path):
    # With this variable, Corral would send its signals past a launcher to the ranks.
    rank = "TORCHELASTIC_RUN_ID=1 srun sleep 600 &"
    write_script(tmp_path / "job.sh", "trap 'echo warned' USR1", rank, "echo ready", "while :; do wait; done")
    job = job_of(server, sh("sbatch -N2 -t 10 --signal=B:USR1@300 -o out job.sh"))
    eventually(lambda: "ready" in lines_of(tmp_path / "out"))
    sh(f"scontrol update JobId={job['id']} TimeLimit=5")
    eventually(lambda: "warned" in lines_of(tmp_path / "out"))
    server.api.call("PATCH", f"/v1/{job['name']}", {"timeLimit": "0.1s"})
    server.api.wait(job, "FAILED")
    assert "DUE TO TIME LIMIT" in (tmp_path / "out").read_text()
    assert sh(f"sacct -j {job['id']} -P -o JobID,State,ExitCode,NNodes").splitlines() == [
        "JobID|State|ExitCode|NNodes",
        f"{job['id']}|TIMEOUT|0:0|2",
        f"{job['id']}.batch|CANCELLED|0:15|1",
    ]


def test_a_timed_out_job_has_the_scripts_exit_code_though_another_node_ends_first(server, sh, tmp_path, gate):
    api = server.api
    write_script(tmp_path / "job.sh", f"trap '{gate.wait}; exit 7' TERM", "echo ready", "while :; do sleep 1; done")
    job = job_of(server, sh("sbatch -N2 -t 10 -o out job.sh"))
    eventually(lambda: "ready" in lines_of(tmp_path / "out"))
    api.call("PATCH", f"/v1/{job['name']}", {"timeLimit": "0.1s"})
    eventually(lambda: "exitCode" in api.tasks(job)[1])
    gate.open()
    ended = api.wait(job, "FAILED")
    assert (ended["error"]["reason"], ended["exitCode"]) == ("TIME_LIMIT", 7)


@local
def test_a_trainer_saves_while_its_data_loaders_live_on(server, sh, tmp_path):
    (tmp_path / "train.py").write_text(
        "import signal, subprocess, time\n"
        "loader = subprocess.Popen(['sleep', '600'])\n"
        "def save(*_):\n"
        "    time.sleep(0.3); print('saved with', loader.poll(), flush=True); loader.kill(); exit()\n"
        "signal.signal(signal.SIGTERM, save); print('ready', flush=True); time.sleep(600)\n"
    )
    job = job_of(server, sh("sbatch -N2 -o out --wrap 'srun sh -c \"python3 train.py; true\"'"))
    eventually(lambda: lines_of(tmp_path / "out") == ["ready"] * 2)
    sh(f"scancel {job['id']}")
    server.api.wait(job, "CANCELLED")
    assert lines_of(tmp_path / "out").count("saved with None") == 2


@local
def test_a_step_ends_with_its_srun_and_obeys_no_stranger(server, sh, tmp_path):
    write_script(tmp_path / "job.sh", "srun sh -c 'echo $$ >>tasks; exec sleep 600' &", "echo $! >srun", "sleep 600")
    job = job_of(server, sh("sbatch -N2 job.sh"))
    tasks = written_pids(tmp_path / "tasks", 2)
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with trusting.wrap_socket(socket.create_connection(("127.0.0.1", server.api.tasks(job)[0]["port"]))) as stranger:
        stranger.sendall(b"0" * 64 + b'{"op": "describe"}\n')
        assert stranger.recv(100) == b""
    ann = server.api.new_account("ann")
    as_ann = f"CORRAL_URL={server.url} CORRAL_TOKEN={ann.token['token']}"
    assert "belongs to admin" in sh(f"{as_ann} scancel -s USR1 {job['id']}", expect=1)
    assert all(map(is_running, tasks))
    os.kill(written_pids(tmp_path / "srun")[0], signal.SIGKILL)
    eventually(lambda: not any(map(is_running, tasks)))
    assert server.api.job(job)["state"] == "RUNNING"


def test_srun_gives_a_terminal_in_which_further_steps_run(server):
    terminal = Terminal(server, "slurm", "srun", "-N2", "--gres=gpu:1", "--overlap", "--pty", "sh")
    terminal.answers("test -t 0 && stty size </dev/tty", "30 100")
    terminal.answers("srun --overlap printenv SLURM_NODEID | sort | xargs", "0 1")
    terminal.type("exit 4\n")
    assert terminal.finish() == 4


@local
def test_an_srun_that_is_interrupted_takes_its_job_with_it(server, commands, tmp_path):
    with commands.start("exec srun sh -c 'echo $SLURM_JOB_ID; sleep 600'", tmp_path) as srun:
        job = job_of(server, srun.stdout.readline())
        srun.terminate()
    server.api.wait(job, "CANCELLED")


@local
def test_sacct_and_squeue_show_corrals_own_jobs_and_arrays_too(server, sh):
    api = server.api
    name = "a\x1b[2Jb"
    plain = api.wait(api.submit("exit 3", 2, displayName=name))
    array = api.submit("[ $CORRAL_ARRAY_INDEX = 0 ] || sleep 600", array={"size": 900, "parallelism": 1})
    eventually(lambda: len(api.tasks(array)) == 2)
    assert sh(f"sacct -A {api.project}").splitlines()[:3] == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        f"{plain['id']:12} {'a' + chr(92) + 'x1b[2Jb':>10}      local {api.project}          1     FAILED      3:0 ",
    ]
    assert sh(f"sacct -nXP -j {array['id']} -o jobid,state").split() == [
        f"{array['id']}_0|COMPLETED",
        f"{array['id']}_1|RUNNING",
        f"{array['id']}_[2-899%1]|PENDING",
    ]
    waiting, running = sh("squeue -h -o '%K %A %R'").splitlines()
    assert waiting == f"2-899%1 {array['id']} (JobArrayTaskLimit)"
    _, element_id, host = running.split()
    assert host == api.tasks(array)[1]["host"]
    assert sh(f"sacct -n -j {element_id} -o jobid%-20").strip() == f"{array['id']}_1"
    assert sh("sacct -n -s timeout -S now-1hour -A " + api.project) == ""
    assert "Invalid field" in sh("sacct -o nothing", expect=1)
    unstarted = api.wait(api.submit("true", workingDirectory="/no/such/folder"))
    assert sh(f"sacct -nP -j {unstarted['id']} -o state,exitcode").strip() == "FAILED|1:0"
