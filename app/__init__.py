"""Corral's implementation. Private: outside code imports `corral`."""
