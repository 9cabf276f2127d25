"""The Cloud TPU API, under /v2alpha1 and /v2."""
