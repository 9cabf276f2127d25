"""Adds up a number from every worker.

corral run --tensorflow 2 -- python tensorflow_all_reduce.py
"""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()


@tf.function
def total():
    replica = tf.distribute.get_replica_context()
    return replica.all_reduce("sum", tf.cast(replica.replica_id_in_sync_group + 1, tf.float32))


(result, *_) = strategy.experimental_local_results(strategy.run(total))
print(f"{strategy.num_replicas_in_sync} replicas: sum {result.numpy():.0f}")
