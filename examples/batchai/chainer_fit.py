"""Fits y = 2x with ChainerMN. Each process has its own part of the data."""

import os

import chainer
import chainermn
import numpy

group = chainermn.create_communicator("naive")
model = chainer.links.Linear(1, 1, nobias=True)
optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.SGD(0.1), group).setup(model)
x = numpy.array([[group.rank + 1]], dtype="float32")
for _ in range(50):
    optimizer.update(lambda: chainer.functions.mean_squared_error(model(x), 2 * x))
print(f"rank {group.rank} of {group.size}: weight {model.W.array.item():.2f}")
if group.rank == 0:
    chainer.serializers.save_npz(os.path.join(os.environ["AZ_BATCHAI_OUTPUT_MODEL"], "model.npz"), model)
