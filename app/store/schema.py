"""Brings a database to this version's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from app.domain.errors import StartupError, quoted


def alembic_config() -> Config:
    root = Path(__file__).parents[2]
    # A wheel carries the folder under a name that no other package has.
    folder = root / "_corral_migrations" if (root / "_corral_migrations").is_dir() else root / "migrations"
    config = Config()
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config


def migrate(connection: Connection) -> None:
    config = alembic_config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    for revision in MigrationContext.configure(connection).get_current_heads():
        if revision not in known:
            raise StartupError(
                f"the database has a newer schema ({quoted(revision)}) than this Corral knows; upgrade Corral"
            )
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
