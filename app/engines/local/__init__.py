"""The embedded engine: tasks are processes on this machine."""
