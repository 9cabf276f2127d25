"""How the event loop reaches each kind of database: once per transaction, running synchronous Core code."""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import pydantic_core
from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from app.domain.errors import StartupError
from app.store.prepared import RAW

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

T = TypeVar("T")

_JSON_OPTIONS: dict[str, Any] = {
    "json_serializer": lambda value: pydantic_core.to_json(value).decode(),
    "json_deserializer": pydantic_core.from_json,
    # Parameters hold users' commands and variables, which do not belong in the server's log.
    "hide_parameters": True,
}
_PRAGMAS = (
    # A commit writes each page that it touches whole, and most touch a few bytes in each of dozens.
    "page_size=1024",
    "wal_autocheckpoint=8000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=FAST",
    "temp_store=MEMORY",
)
# Below these, going to a thread and back costs more than it frees.
_QUICK_COMMIT, _QUICK_SEARCH = 0.003, 0.01
_LOCK_WAIT = 3.0
_LOCK_POLL = 0.02
_SERVER_LOCK, _WRITE_LOCK, LEADER_LOCK = (int.from_bytes(b"corral" + name) for name in (b"", b"-w", b"-l"))
FROZEN_AFTER = 15
"""Seconds of silence after which PostgreSQL takes a server's locks away."""


class DatabaseInUse(Exception):
    pass


class Driver(Protocol):
    description: str

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` on one snapshot."""

    async def search(self, work: Callable[[Connection], T]) -> T:
        """A read that may go through many rows. `work` may run twice, and on another thread."""

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` in a transaction and returns once that is on disk. One call at a time."""

    def is_outage(self, error: BaseException) -> bool:
        """Whether the error is the database's trouble and not the statement's."""

    async def close(self) -> None: ...


def choose_driver(url: str | None, default_file: Path, shared: bool = False) -> Driver:
    """`shared` lets other servers use a PostgreSQL database too."""
    if not url:
        return SqliteDriver(default_file)
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = None
    if parsed and parsed.get_backend_name() in ("postgresql", "postgres"):
        return PostgresDriver(parsed, shared)
    if parsed and parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return SqliteDriver(Path(str(parsed.database)).absolute())
    raise StartupError("--database-url should look like postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE")


def cause_of(error: BaseException) -> str:
    original = error.orig if isinstance(error, DBAPIError) and error.orig else error
    original = original.__cause__ or original
    return " ".join(str(original).split()) or "no answer in time"


class SqliteDriver:
    """Statements run on the event loop, where they are fastest. A slow search or disk is waited for in a thread."""

    def __init__(self, path: Path) -> None:
        self.description = f"SQLite at {path}"
        self.path = path
        self._engine = create_engine(
            "sqlite://", creator=self._connect, isolation_level="AUTOCOMMIT", poolclass=NullPool, **_JSON_OPTIONS
        )
        self._connections: dict[str, tuple[Connection, sqlite3.Connection]] = {}
        self._committer = ThreadPoolExecutor(1, "commit")
        self._searcher = ThreadPoolExecutor(1, "search")
        self._commit_time = 0.0
        """A running mean."""

    async def read(self, work: Callable[[Connection], T]) -> T:
        return self._read("reader", work)

    async def search(self, work: Callable[[Connection], T]) -> T:
        raw, deadline = self._connection("reader")[1], time.monotonic() + _QUICK_SEARCH
        raw.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            return self._read("reader", work)
        except (DBAPIError, sqlite3.OperationalError) as error:
            if cause_of(error) != "interrupted":
                raise
        finally:
            raw.set_progress_handler(None, 0)
        return await asyncio.get_running_loop().run_in_executor(self._searcher, self._read, "searcher", work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        connection, raw = self._connection("writer")
        await self._begin(raw)
        try:
            changes = raw.total_changes
            result = work(connection)
            if raw.total_changes == changes:
                raw.commit()
            elif self._commit_time < _QUICK_COMMIT:
                self._commit(raw)
            else:
                await asyncio.get_running_loop().run_in_executor(self._committer, self._commit, raw)
        except Exception:
            raw.rollback()
            raise
        return result

    def is_outage(self, error: BaseException) -> bool:
        original = error.orig if isinstance(error, DBAPIError) else error
        return type(original) in (sqlite3.OperationalError, sqlite3.DatabaseError) or isinstance(original, OSError)

    async def close(self) -> None:
        self._committer.shutdown()
        self._searcher.shutdown(cancel_futures=True)
        for connection, _ in self._connections.values():
            RAW.pop(connection, None)
            connection.close()

    def _read(self, purpose: str, work: Callable[[Connection], T]) -> T:
        connection, raw = self._connection(purpose)
        raw.execute("BEGIN")
        try:
            return work(connection)
        finally:
            raw.rollback()

    def _commit(self, raw: sqlite3.Connection) -> None:
        began = time.monotonic()
        raw.commit()
        self._commit_time += (time.monotonic() - began - self._commit_time) / 64

    def _connect(self) -> sqlite3.Connection:
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT, 0o600))
        raw = sqlite3.connect(self.path, timeout=_LOCK_POLL, check_same_thread=False, cached_statements=512)
        for pragma in _PRAGMAS:
            raw.execute(f"PRAGMA {pragma}")
        return raw

    def _connection(self, purpose: str) -> tuple[Connection, sqlite3.Connection]:
        if purpose not in self._connections:
            connection = self._engine.connect()
            RAW[connection] = raw = cast(sqlite3.Connection, connection.connection.driver_connection)
            self._connections[purpose] = connection, raw
        return self._connections[purpose]

    async def _begin(self, raw: sqlite3.Connection) -> None:
        """Waits for another program's write lock without holding up the event loop."""
        for _ in range(int(_LOCK_WAIT / _LOCK_POLL / 2)):
            with contextlib.suppress(sqlite3.OperationalError):
                raw.execute("BEGIN IMMEDIATE")
                return
            await asyncio.sleep(_LOCK_POLL)
        raw.execute("BEGIN IMMEDIATE")


class PostgresDriver:
    """One connection writes, and holds a lock that keeps off any server that cannot share. A pool reads."""

    def __init__(self, url: URL, shared: bool) -> None:
        # It loads the whole ORM, which SQLite does without.
        from sqlalchemy.ext.asyncio import create_async_engine

        self.shared = shared
        self.description = f"PostgreSQL at {url.set(query={}).render_as_string(hide_password=True)}"
        # asyncpg reads libpq's own URL form, `sslmode` and `host=/socket/folder` included.
        self._dsn = url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._engine = create_async_engine(
            "postgresql+asyncpg://", async_creator=self.connect, pool_size=9, max_overflow=0, **_JSON_OPTIONS
        )
        self._readers = self._engine.execution_options(isolation_level="REPEATABLE READ")
        self._writer: AsyncConnection | None = None

    async def read(self, work: Callable[[Connection], T]) -> T:
        try:
            return await self._read_once(work)
        except DBAPIError as error:
            # Pooled connections do not survive a restart of the database.
            if not error.connection_invalidated:
                raise
            return await self._read_once(work)

    search = read

    async def write(self, work: Callable[[Connection], T]) -> T:
        def transact(connection: Connection) -> T:
            with connection.begin():
                if self.shared:
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
                return work(connection)

        writer = await self._locked_writer()
        try:
            return await writer.run_sync(transact)
        except Exception as error:
            if self.is_outage(error):
                await self._drop_writer()
            raise

    def is_outage(self, error: BaseException) -> bool:
        if isinstance(error, DBAPIError):
            return not isinstance(error, IntegrityError | ProgrammingError)
        return isinstance(error, OSError | DatabaseInUse | PoolTimeout) or type(error).__module__.startswith("asyncpg")

    async def close(self) -> None:
        await self._drop_writer()
        await self._engine.dispose()

    async def connect(self) -> Any:
        import asyncpg

        # A server that freezes in a write would otherwise hold up the others for ever.
        own = {"idle_in_transaction_session_timeout": f"{FROZEN_AFTER}s"} if self.shared else {}
        return await asyncpg.connect(self._dsn, timeout=5, server_settings={"application_name": "corral", **own})

    async def _read_once(self, work: Callable[[Connection], T]) -> T:
        async with self._readers.connect() as connection:
            return await connection.run_sync(work)

    async def _locked_writer(self) -> "AsyncConnection":
        if self._writer is not None:
            raw = (await self._writer.get_raw_connection()).driver_connection
            if raw is not None and not raw.is_closed():
                return self._writer
            await self._drop_writer()
            await self._engine.dispose()
        self._writer = await self._engine.connect()
        try:
            # A server that was just killed may not have lost its lock yet.
            for _ in range(int(_LOCK_WAIT / _LOCK_POLL)):
                function = "pg_try_advisory_lock" + "_shared" * self.shared
                locked = (await self._writer.exec_driver_sql(f"SELECT {function}({_SERVER_LOCK})")).scalar()
                await self._writer.commit()
                if locked:
                    return self._writer
                await asyncio.sleep(_LOCK_POLL)
            raise DatabaseInUse("another Corral server is using it")
        except Exception:
            await self._drop_writer()
            raise

    async def _drop_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            await writer.invalidate()
            await writer.close()
