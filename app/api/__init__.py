"""Routers and wire schemas."""
