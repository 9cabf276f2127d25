"""The background worker: applies plans, advances operations and reconciles with the engine."""
