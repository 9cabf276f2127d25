"""The chief has the workers count up a variable that lives on a parameter server.

corral run --tensorflow 2 --custom '{"chiefReplicas": 1, "psReplicas": 1}' -- python tensorflow_parameter_server.py
"""

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type != "chief":
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc").join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    counter = tf.Variable(0)

step = tf.function(lambda: counter.assign_add(1, use_locking=True))
for _ in range(10):
    coordinator.schedule(step)
coordinator.join()
print(f"counted to {counter.numpy()} on {counter.device}")
