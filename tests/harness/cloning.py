"""Fills a stopped server's database far more quickly than requests could."""

from app.store import tables


def clone_job(server, job, count):
    """With its labels, tasks and events."""
    numbers = (
        f"(WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < {count}) SELECT n FROM r) AS r"
    )
    ((last,),) = server.sql("SELECT max(id) FROM jobs")
    name = f"'{job['name'].rpartition('/')[0]}/' || ({last} + n)"
    later = {"id": f"{last} + n", "position": f"position + {last} + n"}
    for table, which, changes in (
        (tables.jobs, f"id = {job['id']}", later),
        (tables.job_labels, f"job_id = {job['id']}", {"job_id": later["id"]}),
        (tables.tasks, f"job_id = {job['id']}", {"job_id": later["id"], "owner_name": name}),
        (tables.events, f"resource = '{job['name']}'", {"resource": name}),
    ):
        names = [column.name for column in table.c if column.name != "id" or table is tables.jobs]
        values = ", ".join(changes.get(each, each) for each in names)
        source = f"(SELECT * FROM {table.name} WHERE {which} LIMIT 100) AS model"
        server.sql(f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {values} FROM {numbers} CROSS JOIN {source}")
    if server.database_url:
        server.sql(f"SELECT setval('jobs_id_seq', {last + count})")
        server.sql("ANALYZE")
