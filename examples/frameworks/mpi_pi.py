"""Integrates pi in strips, which the ranks share.

corral run --mpi 2 -n 2 -- python mpi_pi.py
"""

import os

from mpi4py import MPI

world, strips = MPI.COMM_WORLD, 100_000
own = sum(4 / (1 + ((strip + 0.5) / strips) ** 2) for strip in range(world.rank, strips, world.size)) / strips
print(f"rank {world.rank} of {world.size} on {os.environ['CORRAL_DEVICES']}: pi is {world.allreduce(own):.5f}")
