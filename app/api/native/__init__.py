"""Corral's own API, under /v1."""
