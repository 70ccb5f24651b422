"""Opening a store, and bringing it up to the current format."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from kerneljudge.errors import InputError
from kerneljudge.store.migrations import REWRITES

FORMAT_VERSION = 2  # see migrations.py
_APPLICATION_ID = int.from_bytes(b"KJDG")
_SCHEMA = Path(__file__).parent / "schema"


@contextmanager
def open_store(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Connect to the store. To write, pass `create`; `with connection:` is one transaction.

    A store of an earlier format is upgraded for a writer. A reader gets an upgraded copy, since
    the file may be read-only or another person's.
    """
    if not create and not os.path.isfile(path):  # noqa: PTH113 - never raises
        raise InputError(f"{path}: no such store. A run creates one; --store names another.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(path, timeout=120, isolation_level="IMMEDIATE")
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"{path}: cannot open the store: {error}.") from None
    with closing(connection), closing(sqlite3.connect("")) as copy:  # a temporary database
        try:
            if _version(connection, path, create) < FORMAT_VERSION:
                if not create:
                    connection.backup(copy)
                    connection = copy
                _migrate(connection, path, create)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: cannot open the store: {error}.") from None
        connection.execute("PRAGMA foreign_keys = ON")
        copy.execute("PRAGMA query_only = ON")
        try:
            yield connection
        except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
            raise  # ours
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: {error}. What it held before is kept.") from None
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: the store is damaged: {error}.") from None


def _migrate(connection: sqlite3.Connection, path: Path, create: bool) -> None:
    connection.execute("PRAGMA secure_delete = ON")  # a masked secret must not stay in free pages
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Read again under the lock: another run may have just done this.
        for version in range(_version(connection, path, create) + 1, FORMAT_VERSION + 1):
            for script in sorted(_SCHEMA.glob(f"{version}-*.sql")):
                # executescript would commit, and a kill could then leave half a schema.
                for statement in script.read_text(encoding="utf-8").split(";\n"):
                    connection.execute(statement)
            if version in REWRITES:
                REWRITES[version](connection)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _version(connection: sqlite3.Connection, path: Path, create: bool) -> int:
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != _APPLICATION_ID and (tables or not create):
        raise InputError(f"{path}: not a kerneljudge store.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: store format {version} is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade kerneljudge."
        )
    return int(version)
