"""Gathers a number from every process.

corral run --jax 2 -- python jax_collective.py
"""

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
gathered = multihost_utils.process_allgather(jax.numpy.array(jax.process_index() + 1))
print(f"process {jax.process_index()} of {jax.process_count()}: sum {gathered.sum()}")
