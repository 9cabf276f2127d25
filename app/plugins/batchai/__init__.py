"""Azure Batch AI's job, as a plugin. Each compute node is one task with a whole host, and may run several processes."""

from app.plugins.batchai.planning import TYPE, plan

__all__ = ["TYPE", "plan"]
