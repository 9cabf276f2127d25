import base64
import json
import os

import pytest

from tests.harness.tools import tool

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]

GROUPS = """
import os, ray
ray.init()

@ray.remote
def look():
    import shipped
    return os.environ["CORRAL_ROLE"], os.environ["GREETING"], shipped.WORD

print(os.environ["GREETING"], {name: ray.cluster_resources()[name] for name in ("CPU", "GPU", "disk")})
print(*ray.get(look.options(resources={"disk": 1}).remote()))
print(*ray.get(look.options(label_selector={"ray.io/node-group": "small"}).remote()))
"""
ALONE = """
import os, ray, sys
print(ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == os.environ["HOME"])
sys.exit(3)
"""


@pytest.mark.parametrize("installation", ["ray", "ray-default"])
def test_groups_parameters_and_a_runtime_env_beside_another_cluster(lab, installation):
    python = tool(installation, "python")
    lab.start()
    (shipped := lab.folder / "shipped").mkdir()
    (shipped / "shipped.py").write_text("WORD = 'shipped'")
    runtime_env = {"env_vars": {"GREETING": "hello"}, "working_dir": str(shipped)}
    groups = [
        {"groupName": "small", "replicas": 1, "minReplicas": 1, "maxReplicas": 3},
        {"groupName": "big", "replicas": 2, "rayStartParams": {"num-cpus": "2", "resources": '{"disk": 1}'}},
    ]
    custom = {
        "rayCluster": {"workerGroupSpec": groups},
        "runtimeEnv": base64.b64encode(json.dumps(runtime_env).encode()).decode(),
    }
    job = lab.submit("ray", custom, python, "-c", GROUPS)
    waiting = "exec(open('ray_tasks.py').read()); import time; time.sleep(600)"
    endless = lab.submit("ray", {"rayCluster": {"workerGroupSpec": [{"groupName": "w"}]}}, python, "-c", waiting)
    assert [line for line in lab.lines(job) if "hello" in line] == [
        "[head-0] big hello shipped",
        "[head-0] hello {'CPU': 5.0, 'GPU': 3.0, 'disk': 2.0}",
        "[head-0] small hello shipped",
    ]
    lab.until_logged(endless, "2 nodes, 1 CPUs: sum 328350")
    lab.cancel(endless)
    lab.assert_nothing_left()
    lab.assert_nobody_was_called()


def test_a_head_alone_computes_and_a_bad_parameter_fails_the_job(lab):
    python, before = tool("ray", "python"), os.path.exists("/tmp/ray")
    lab.start()
    alone = lab.submit("ray", {"runtimeEnv": "bnVsbA=="}, python, "-c", ALONE)
    wrong = lab.submit("ray", {"rayCluster": {"headGroupSpec": {"rayStartParams": {"num-cpu": "1"}}}}, python, "-V")
    assert "`ray start --head` ended with code 2" in lab.wait(wrong, "FAILED")["error"]["message"]
    assert lab.wait(alone, "FAILED")["exitCode"] == 3
    assert lab.api.logs(alone, stream="stdout") == "True\n"
    lab.assert_nothing_left()
    assert os.path.exists("/tmp/ray") == before
