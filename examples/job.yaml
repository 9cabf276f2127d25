# corral run -f examples/job.yaml
displayName: tiny
command: [python, examples/train.py]
resources:
  slots: 1
timeLimit: 10m
env:
  OMP_NUM_THREADS: 1
