"""The launcher: what Nomad runs for each task. It needs only the standard library."""
