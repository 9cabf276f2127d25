"""Determined's job queue, and as much of its other routes as `det` needs to show it."""
