"""Sums squares on the job's Ray workers.

corral run --ray 2 -- python ray_tasks.py
"""

import ray

ray.init()


@ray.remote
def square(number):
    return number**2


total = sum(ray.get([square.remote(number) for number in range(100)]))
print(f"{len(ray.nodes())} nodes, {ray.cluster_resources()['CPU']:.0f} CPUs: sum {total}")
