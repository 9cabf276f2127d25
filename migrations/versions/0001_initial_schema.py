"""Initial schema"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
String = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Json = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", String, nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("os_user", String, nullable=False),
        sa.Column("max_slots", Number, nullable=True),
        sa.Column("projects", Json, nullable=False),
        sa.Column("create_time", Number, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "attributes",
        sa.Column("owner", String, nullable=False),
        sa.Column("array_index", Number, nullable=False),
        sa.Column("rank", Number, nullable=False),
        sa.Column("namespace", String, nullable=False),
        sa.Column("key", String, nullable=False),
        sa.Column("value", String, nullable=False),
        sa.PrimaryKeyConstraint("owner", "array_index", "rank", "namespace", "key"),
    )
    op.create_table(
        "changes",
        sa.Column("id", Number, nullable=False),
        sa.Column("server", String, nullable=False),
        sa.Column("refs", Json, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "discards",
        sa.Column("kind", String, nullable=False),
        sa.Column("id", Number, nullable=False),
        sa.PrimaryKeyConstraint("kind", "id"),
    )
    op.create_table(
        "drains",
        sa.Column("host", String, nullable=False),
        sa.Column("time", Number, nullable=False),
        sa.Column("evict", sa.Boolean(), nullable=False),
        sa.Column("reason", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.PrimaryKeyConstraint("host"),
    )
    op.create_table(
        "events",
        sa.Column("id", Number, nullable=False),
        sa.Column("time", Number, nullable=False),
        sa.Column("actor", String, nullable=False),
        sa.Column("resource", String, nullable=False),
        sa.Column("type", String, nullable=False),
        sa.Column("reason", String, nullable=False),
        sa.Column("message", String, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "installation",
        sa.Column("id", String, nullable=False),
        sa.Column("token_hash", String, nullable=True),
        sa.Column("term", Number, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "outside_usage",
        sa.Column("day", Number, nullable=False),
        sa.Column("os_user", String, nullable=False),
        sa.Column("device_seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "os_user"),
    )
    op.create_table("paused_pools", sa.Column("name", String, nullable=False), sa.PrimaryKeyConstraint("name"))
    op.create_table(
        "projects",
        sa.Column("name", String, nullable=False),
        sa.Column("create_time", Number, nullable=False),
        sa.Column("max_slots", Number, nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "usage",
        sa.Column("day", Number, nullable=False),
        sa.Column("pool", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("project", String, nullable=False),
        sa.Column("device_seconds", sa.Double(), nullable=False),
        sa.Column("faded_seconds", sa.Double(), nullable=False),
        sa.Column("waits", sa.Double(), nullable=False),
        sa.Column("wait_seconds", sa.Double(), nullable=False),
        sa.Column("sampled_seconds", sa.Double(), nullable=False),
        sa.Column("idle_seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("day", "pool", "account", "project"),
    )
    op.create_table(
        "disks",
        sa.Column("id", Number, nullable=False),
        sa.Column("project", String, nullable=False),
        sa.Column("short_name", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("host", String, nullable=True),
        sa.Column("machine", String, nullable=True),
        sa.Column("create_time", Number, nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("project", "short_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "jobs",
        sa.Column("id", Number, nullable=False),
        sa.Column("state", String, nullable=False),
        sa.Column("attempt", Number, nullable=False),
        sa.Column("retries_spent", Number, nullable=False),
        sa.Column("requeues_spent", Number, nullable=False),
        sa.Column("exit_code", Number, nullable=True),
        sa.Column("end_reason", String, nullable=True),
        sa.Column("end_message", String, nullable=False),
        sa.Column("progress", sa.Double(), nullable=True),
        sa.Column("passed", String, nullable=True),
        sa.Column("queue_time", Number, nullable=False),
        sa.Column("start_time", Number, nullable=True),
        sa.Column("stop_time", Number, nullable=True),
        sa.Column("end_time", Number, nullable=True),
        sa.Column("project", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("pool", String, nullable=False),
        sa.Column("display_name", String, nullable=False),
        sa.Column("type", String, nullable=False),
        sa.Column("priority", Number, nullable=False),
        sa.Column("position", Number, nullable=False),
        sa.Column("ranked_as", String, nullable=False),
        sa.Column("node_id", Number, nullable=True),
        sa.Column("request_id", String, nullable=True),
        sa.Column("alias", String, nullable=True),
        sa.Column("upload", String, nullable=True),
        sa.Column("delete_time", Number, nullable=True),
        sa.Column("create_time", Number, nullable=False),
        sa.Column("awaited", Json, nullable=False),
        sa.Column("usage", Json, nullable=True),
        sa.Column("labels", Json, nullable=False),
        sa.Column("spec", Json, nullable=False),
        sa.Column("sealed_env", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["project"], ["projects.name"]),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_by_account", "jobs", ["account", "id"])
    op.create_index(
        "jobs_by_alias",
        "jobs",
        ["project", "alias"],
        unique=True,
        sqlite_where=sa.text("alias IS NOT NULL"),
        postgresql_where=sa.text("alias IS NOT NULL"),
    )
    op.create_index(
        "jobs_by_name",
        "jobs",
        ["display_name", "id"],
        sqlite_where=sa.text("display_name != ''"),
        postgresql_where=sa.text("display_name != ''"),
    )
    op.create_index(
        "jobs_by_node",
        "jobs",
        ["node_id"],
        sqlite_where=sa.text("node_id IS NOT NULL"),
        postgresql_where=sa.text("node_id IS NOT NULL"),
    )
    op.create_index("jobs_by_project", "jobs", ["project", "id"])
    op.create_index("jobs_by_project_and_state", "jobs", ["project", "state", "id"])
    op.create_index(
        "jobs_by_request",
        "jobs",
        ["project", "request_id"],
        unique=True,
        sqlite_where=sa.text("request_id IS NOT NULL"),
        postgresql_where=sa.text("request_id IS NOT NULL"),
    )
    op.create_index("jobs_by_state", "jobs", ["state", "id"])
    op.create_index(
        "jobs_by_upload",
        "jobs",
        ["upload"],
        sqlite_where=sa.text("upload IS NOT NULL"),
        postgresql_where=sa.text("upload IS NOT NULL"),
    )
    op.create_table(
        "operations",
        sa.Column("id", Number, nullable=False),
        sa.Column("uid", String, nullable=False),
        sa.Column("project", String, nullable=False),
        sa.Column("pool", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("state", String, nullable=False),
        sa.Column("verb", String, nullable=False),
        sa.Column("subject", String, nullable=False),
        sa.Column("target", String, nullable=False),
        sa.Column("api_version", String, nullable=False),
        sa.Column("request_id", String, nullable=True),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("hidden", sa.Boolean(), nullable=False),
        sa.Column("error_code", Number, nullable=True),
        sa.Column("error_reason", String, nullable=False),
        sa.Column("error_message", String, nullable=False),
        sa.Column("create_time", Number, nullable=False),
        sa.Column("end_time", Number, nullable=True),
        sa.Column("result", Json, nullable=True),
        sa.ForeignKeyConstraint(["project"], ["projects.name"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uid"),
        sqlite_autoincrement=True,
    )
    op.create_index("operations_by_project", "operations", ["project", "id"])
    op.create_index(
        "operations_by_request",
        "operations",
        ["project", "request_id"],
        unique=True,
        sqlite_where=sa.text("request_id IS NOT NULL"),
        postgresql_where=sa.text("request_id IS NOT NULL"),
    )
    op.create_index(
        "operations_one_at_a_time",
        "operations",
        ["subject"],
        unique=True,
        sqlite_where=sa.text("end_time IS NULL"),
        postgresql_where=sa.text("end_time IS NULL"),
    )
    op.create_table(
        "queued_resources",
        sa.Column("id", Number, nullable=False),
        sa.Column("project", String, nullable=False),
        sa.Column("pool", String, nullable=False),
        sa.Column("short_name", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("state", String, nullable=False),
        sa.Column("api_version", String, nullable=False),
        sa.Column("initiator", String, nullable=False),
        sa.Column("error_code", Number, nullable=True),
        sa.Column("error_message", String, nullable=False),
        sa.Column("create_time", Number, nullable=False),
        sa.Column("valid_after", Number, nullable=True),
        sa.Column("valid_until", Number, nullable=True),
        sa.Column("settings", Json, nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("project", "pool", "short_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tokens",
        sa.Column("hash", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("name", String, nullable=False),
        sa.Column("description", String, nullable=False),
        sa.Column("create_time", Number, nullable=False),
        sa.Column("expire_time", Number, nullable=True),
        sa.ForeignKeyConstraint(["account"], ["accounts.name"]),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "array_inputs",
        sa.Column("job_id", Number, nullable=False),
        sa.Column("chunk", Number, nullable=False),
        sa.Column("inputs", Json, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.PrimaryKeyConstraint("job_id", "chunk"),
    )
    op.create_table(
        "array_jobs",
        sa.Column("id", Number, nullable=False),
        sa.Column("min_successes", Number, nullable=True),
        sa.Column("min_success_ratio", sa.Double(), nullable=True),
        sa.Column("stop_at_threshold", sa.Boolean(), nullable=False),
        sa.Column("has_inputs", sa.Boolean(), nullable=False),
        sa.Column("size", Number, nullable=False),
        sa.Column("parallelism", Number, nullable=False),
        sa.Column("next_index", Number, nullable=False),
        sa.Column("running", Number, nullable=False),
        sa.Column("succeeded", Number, nullable=False),
        sa.Column("failed", Number, nullable=False),
        sa.Column("withdrawn", Number, nullable=False),
        sa.Column("requeued", Number, nullable=False),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "elements",
        sa.Column("id", Number, nullable=False),
        sa.Column("state", String, nullable=False),
        sa.Column("attempt", Number, nullable=False),
        sa.Column("retries_spent", Number, nullable=False),
        sa.Column("requeues_spent", Number, nullable=False),
        sa.Column("exit_code", Number, nullable=True),
        sa.Column("end_reason", String, nullable=True),
        sa.Column("end_message", String, nullable=False),
        sa.Column("progress", sa.Double(), nullable=True),
        sa.Column("passed", String, nullable=True),
        sa.Column("queue_time", Number, nullable=False),
        sa.Column("start_time", Number, nullable=True),
        sa.Column("stop_time", Number, nullable=True),
        sa.Column("end_time", Number, nullable=True),
        sa.Column("job_id", Number, nullable=False),
        sa.Column("job_name", String, nullable=False),
        sa.Column("array_index", Number, nullable=False),
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("job_id", "array_index"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "elements_queued",
        "elements",
        ["job_id", "array_index"],
        sqlite_where=sa.text("state = 'QUEUED'"),
        postgresql_where=sa.text("state = 'QUEUED'"),
    )
    op.create_table(
        "job_labels",
        sa.Column("job_id", Number, nullable=False),
        sa.Column("key", String, nullable=False),
        sa.Column("value", String, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"]),
        sa.PrimaryKeyConstraint("job_id", "key"),
    )
    op.create_index("job_labels_by_value", "job_labels", ["key", "value", "job_id"])
    op.create_table(
        "nodes",
        sa.Column("id", Number, nullable=False),
        sa.Column("project", String, nullable=False),
        sa.Column("pool", String, nullable=False),
        sa.Column("short_name", String, nullable=False),
        sa.Column("account", String, nullable=False),
        sa.Column("state", String, nullable=False),
        sa.Column("api_version", String, nullable=False),
        sa.Column("family", String, nullable=False),
        sa.Column("workers", Number, nullable=False),
        sa.Column("slots", Number, nullable=False),
        sa.Column("cidr_block", String, nullable=False),
        sa.Column("attempt", Number, nullable=False),
        sa.Column("queued_resource_id", Number, nullable=True),
        sa.Column("start_time", Number, nullable=True),
        sa.Column("stop_time", Number, nullable=True),
        sa.Column("passed", String, nullable=True),
        sa.Column("preempted", sa.Boolean(), nullable=False),
        sa.Column("timed_out", sa.Boolean(), nullable=False),
        sa.Column("retired_attempt", Number, nullable=False),
        sa.Column("health_description", String, nullable=False),
        sa.Column("symptoms", Json, nullable=False),
        sa.Column("create_time", Number, nullable=False),
        sa.Column("settings", Json, nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"]),
        sa.ForeignKeyConstraint(["queued_resource_id"], ["queued_resources.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("cidr_block"),
        sa.UniqueConstraint("project", "pool", "short_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "plugin_specs",
        sa.Column("id", Number, nullable=False),
        sa.Column("type", String, nullable=False),
        sa.Column("custom", Json, nullable=False),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tasks",
        sa.Column("id", Number, nullable=False),
        sa.Column("job_id", Number, nullable=True),
        sa.Column("node_id", Number, nullable=True),
        sa.Column("owner_name", String, nullable=False),
        sa.Column("attempt", Number, nullable=False),
        sa.Column("role", String, nullable=False),
        sa.Column("rank", Number, nullable=False),
        sa.Column("state", String, nullable=False),
        sa.Column("array_index", Number, nullable=False),
        sa.Column("has_process", sa.Boolean(), nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.Column("host", String, nullable=False),
        sa.Column("address", String, nullable=False),
        sa.Column("boot_id", String, nullable=False),
        sa.Column("device_ids", Json, nullable=False),
        sa.Column("millicpus", Number, nullable=False),
        sa.Column("memory", Number, nullable=False),
        sa.Column("ports", Json, nullable=False),
        sa.Column("exit_code", Number, nullable=True),
        sa.Column("fault", String, nullable=True),
        sa.Column("message", String, nullable=False),
        sa.Column("start_time", Number, nullable=True),
        sa.Column("exit_time", Number, nullable=True),
        sa.Column("end_time", Number, nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("job_id", "array_index", "attempt", "role", "rank"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "tasks_by_array",
        "tasks",
        ["job_id", "id"],
        sqlite_where=sa.text("array_index >= 0"),
        postgresql_where=sa.text("array_index >= 0"),
    )
    op.create_index(
        "tasks_by_node",
        "tasks",
        ["node_id"],
        sqlite_where=sa.text("node_id IS NOT NULL"),
        postgresql_where=sa.text("node_id IS NOT NULL"),
    )
    op.create_index(
        "tasks_unreleased",
        "tasks",
        ["id"],
        sqlite_where=sa.text("released = 0"),
        postgresql_where=sa.text("NOT released"),
    )
    op.create_table(
        "allocations",
        sa.Column("host", String, nullable=False),
        sa.Column("kind", String, nullable=False),
        sa.Column("item", String, nullable=False),
        sa.Column("task_id", Number, nullable=False),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"]),
        sa.PrimaryKeyConstraint("host", "kind", "item"),
    )
    op.create_index("allocations_by_task", "allocations", ["task_id"])
    op.create_table(
        "attachments",
        sa.Column("node_id", Number, nullable=False),
        sa.Column("disk_id", Number, nullable=False),
        sa.Column("writable", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["disk_id"], ["disks.id"]),
        sa.ForeignKeyConstraint(["node_id"], ["nodes.id"]),
        sa.PrimaryKeyConstraint("node_id", "disk_id"),
    )
