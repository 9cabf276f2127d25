"""Creates a node and runs a job on it, with a generated client. See docs/api.md."""

import os
import time

from corral_client import AuthenticatedClient
from corral_client.api.cloud_tpu import create_node, get_operation
from corral_client.api.jobs import submit_job, wait_job
from corral_client.models import JobSubmission, Node, WaitRequest

client = AuthenticatedClient(os.environ["CORRAL_URL"], os.environ["CORRAL_TOKEN"])

body = Node(accelerator_type="v4-8", runtime_version="host")
operation = create_node.sync("default", "local", client=client, body=body, node_id="from-python")
while not operation.done:
    time.sleep(0.1)
    operation = get_operation.sync("default", "local", operation.name.rpartition("/")[2], client=client)

job = submit_job.sync("default", client=client, body=JobSubmission(command=["true"], node=operation.response.name))
while not job.end_time:
    job = wait_job.sync("default", job.id, client=client, body=WaitRequest(timeout="30s"))
print(operation.response.state, job.state)
