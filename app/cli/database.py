"""Commands on the server's own data, run on its machine."""

from app.cli.client import CommandError
from app.cli.options import Commands, Options, add_command
from app.data_folder import DataFolder
from app.domain.errors import StartupError, counted


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "move-database", move_database)
    parser.add_argument("url", help="an empty database: postgresql://USER:PASSWORD@HOST/DATABASE")
    parser.add_argument("--data-dir", metavar="DIR", help="as for `corral serve`")


def move_database(options: Options) -> None:
    """Move the SQLite database to PostgreSQL.

    Stop the server first; running jobs go on. Logs, outputs and keys stay in the data folder."""
    from app.moving import move_to_postgresql

    copied: dict[str, int] = {}
    try:
        kept = move_to_postgresql(DataFolder.locate(options.data_dir), options.url, copied.__setitem__)
    except StartupError as error:
        raise CommandError(str(error)) from None
    print(f"Moved {counted(copied['jobs'], 'job')}, and {counted(sum(copied.values()), 'row')} in all.")
    print(f"The old database is {kept}. Start the server with --database-url.")
