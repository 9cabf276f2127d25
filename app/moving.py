"""Copies an installation's database from SQLite to PostgreSQL."""

import asyncio
from collections.abc import Callable

from sqlalchemy import Connection, func, select, text

from app.data_folder import DataFolder
from app.domain.errors import StartupError
from app.store.drivers import Driver, PostgresDriver, SqliteDriver, cause_of, choose_driver
from app.store.schema import migrate
from app.store.tables import installation, metadata

_BATCH = 2000


def move_to_postgresql(folder: DataFolder, url: str, report: Callable[[str, int], None]) -> str:
    """All or nothing. Returns where the old database is kept. Raises StartupError."""
    if not folder.database.exists():
        raise StartupError(f"there is no SQLite database in {folder.path}; check --data-dir")
    if not isinstance(target := choose_driver(url, folder.database), PostgresDriver):
        raise StartupError("the new database should look like postgresql://USER:PASSWORD@HOST/DATABASE")
    folder.lock()
    asyncio.run(_move(SqliteDriver(folder.database), target, report))
    # A server that is started without the new address must not carry on from the old data.
    return str(folder.database.rename(folder.database.with_suffix(".db.moved")))


async def _move(source: SqliteDriver, target: Driver, report: Callable[[str, int], None]) -> None:
    try:
        await source.write(migrate)
        reader = await source.read(lambda connection: connection)
        await target.write(lambda writer: _copy(reader, writer, report))
    except StartupError:
        raise
    except Exception as error:
        raise StartupError(f"nothing was moved: {cause_of(error)}") from None
    finally:
        await source.close()
        await target.close()


def _copy(reader: Connection, writer: Connection, report: Callable[[str, int], None]) -> None:
    migrate(writer)
    if writer.execute(select(installation)).first():
        raise StartupError("the new database already holds an installation; give an empty one")
    for table in metadata.sorted_tables:
        count = 0
        for rows in reader.execute(select(table)).mappings().partitions(_BATCH):
            writer.execute(table.insert(), [dict(row) for row in rows])
            count += len(rows)
        report(table.name, count)
    # The ids of deleted rows are never used again either.
    highest: dict[str, int] = dict(reader.exec_driver_sql("SELECT name, seq FROM sqlite_sequence").tuples().all())
    for table in (each for each in metadata.sorted_tables if each.autoincrement_column is not None):
        if last := max(highest.get(table.name, 0), writer.execute(select(func.max(table.c.id))).scalar() or 0):
            writer.execute(
                text("SELECT setval(pg_get_serial_sequence(:table, 'id'), :last)"), {"table": table.name, "last": last}
            )
