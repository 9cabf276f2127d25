"""Fits y = 2x with CNTK's data-parallel learner."""

import os

import cntk
import numpy

group = cntk.train.distributed.Communicator
x, y, weight = cntk.input_variable(1), cntk.input_variable(1), cntk.parameter(1)
model = weight * x
learner = cntk.train.distributed.data_parallel_distributed_learner(cntk.sgd([weight], 0.05))
trainer = cntk.Trainer(model, cntk.squared_error(model, y), [learner])
own = numpy.array([[group.rank() + 1]], dtype="float32")
for _ in range(100):
    trainer.train_minibatch({x: own, y: 2 * own})
print(f"rank {group.rank()} of {group.num_workers()}: weight {weight.value.item():.2f}")
if group.rank() == 0:
    model.save(os.path.join(os.environ["AZ_BATCHAI_OUTPUT_MODEL"], "model.cntk"))
group.finalize()
