"""Tables and queries, written once for SQLite and PostgreSQL."""
