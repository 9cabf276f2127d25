"""Engines run tasks on hosts."""
