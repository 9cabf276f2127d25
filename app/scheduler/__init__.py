"""Pure functions from a cluster and a queue to a plan."""
