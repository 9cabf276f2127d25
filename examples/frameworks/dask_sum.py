"""Sums squares on the job's Dask workers.

corral run --dask 2 --cpus 1 --memory 1Gi -- python dask_sum.py
"""

from distributed import Client

with Client() as client:
    for worker in client.scheduler_info(n_workers=-1)["workers"].values():
        print(f"{worker['name']}: {worker['nthreads']} threads, {worker['memory_limit'] >> 20} MiB")
    print("sum", client.submit(sum, client.map(lambda number: number**2, range(100))).result())
