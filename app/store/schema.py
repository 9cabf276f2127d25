"""Brings a database to this version's schema."""

import sqlite3
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from app.domain.errors import StartupError, quoted
from app.store.copying import copy_sqlite


def alembic_config() -> Config:
    root = Path(__file__).parents[2]
    # A wheel carries the folder under a name that no other package has.
    folder = root / "_corral_migrations" if (root / "_corral_migrations").is_dir() else root / "migrations"
    config = Config()
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config


def migrate(connection: Connection) -> None:
    config = alembic_config()
    known, stored = _revisions(config), MigrationContext.configure(connection).get_current_revision()
    if stored and stored not in known:
        raise StartupError(f"the database has a newer schema ({quoted(stored)}) than this Corral knows; upgrade Corral")
    if stored and stored != known[0] and connection.dialect.name == "sqlite":
        _keep_a_copy(connection, stored)
    config.attributes["connection"] = connection
    command.upgrade(config, "head")


def is_current(connection: Connection) -> bool:
    return MigrationContext.configure(connection).get_current_revision() == _revisions(alembic_config())[0]


def _revisions(config: Config) -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]


def _keep_a_copy(connection: Connection, revision: str) -> None:
    file = Path(connection.exec_driver_sql("PRAGMA database_list").all()[0][2])
    try:
        copy_sqlite(file, copy := file.with_name(f"{file.name}.schema-{revision}"))
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"the database was not upgraded, since it cannot be copied to {copy}: {error}") from None
