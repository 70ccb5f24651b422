"""What turns the records of one store format into those of the next.

Format N is reached by the files schema/N-*.sql, and then by `REWRITES[N]`. Both stay as they are
once released, so they work on plain JSON and not on today's record types.
"""

import json
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

from kerneljudge.store.bench import shown_variables, without_secrets


def _to_format_2(store: Connection) -> None:
    for row, text, problem in store.execute("SELECT rowid, task, problem FROM plans").fetchall():
        if "format" not in (task := json.loads(text)):
            task = _with_format(task, has_problem=problem is not None)
            store.execute("UPDATE plans SET task = ? WHERE rowid = ?", (json.dumps(task), row))
    _hide_secrets(store)


def _with_format(task: dict[str, Any], has_problem: bool) -> dict[str, Any]:
    trace, setup = task.pop("trace"), task.pop("setup")
    if has_problem:
        on_kernels = setup is not None and setup["operators"] is not None
        return task | {"format": "models" if on_kernels else "kernelbench", "spec": setup or {}}
    if trace is not None:
        task |= {"spec": {"trace": trace}, "calls": sum(line["count"] for line in trace)}
    return task | {"format": "aten"}


def _hide_secrets(store: Connection) -> None:
    """Mask what `bench --env` was given. One run's warnings may quote another's values."""
    given: set[tuple[str, str]] = set()
    for run, text in store.execute("SELECT id, settings FROM runs WHERE kind = 'bench'").fetchall():
        settings = json.loads(text)
        if variables := settings.get("env"):
            given.update(variables.items())
            settings["env"] = shown_variables(variables)
            store.execute("UPDATE runs SET settings = ? WHERE id = ?", (json.dumps(settings), run))
    store.create_function("hidden", 1, lambda text: text and without_secrets(text, given))
    store.execute("UPDATE bench_warnings SET message = hidden(message)")
    for key in ("$.reason", "$.traceback"):
        store.execute(
            "UPDATE bench_results SET record = json_set(record, ?1, "
            "hidden(json_extract(record, ?1))) WHERE status != 'ok'",
            (key,),
        )


REWRITES: dict[int, Callable[[Connection], None]] = {2: _to_format_2}
