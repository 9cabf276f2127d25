"""Use cases: authorise, validate, run one transaction. The commit wakes the controller."""
