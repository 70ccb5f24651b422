"""`kerneljudge explain`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kerneljudge.cli.output import Exit, console, print_json
from kerneljudge.config import DEFAULT_STORE
from kerneljudge.core.devices import dedicate_process
from kerneljudge.core.sources import without_secrets
from kerneljudge.judge.reproducer import SIGNATURE, reproducer
from kerneljudge.judge.runs.explain import Choice, find_failure, replay
from kerneljudge.outputs import check_output, write_text
from kerneljudge.process.server import Launch, Server, is_trusted
from kerneljudge.report.run_failures import failure_lines, printable
from kerneljudge.store.database import open_store

_CHOICE = Choice()


def explain(
    name: str | None = None,
    /,
    *,
    choice: Annotated[Choice, Parameter(name="*")] = _CHOICE,
    out: Path | None = None,
    no_sandbox: bool = False,
    store: Path = DEFAULT_STORE,
    json: bool = False,
) -> Exit:
    """Replay one failure, shrink it, and write a script that reproduces it.

    Parameters
    ----------
    name
        The task. Default: the first that failed.
    out
        The script. Default: a file named after the task, beside the store.
    no_sandbox
        Run the kernel with all your rights.
    store
        The SQLite file that holds the run.
    json
        Print one JSON document, and all else to standard error.
    """
    if out:
        check_output(out, [store], signature=SIGNATURE)
    with open_store(store) as connection:
        stored = find_failure(connection, name, choice)
    settings = stored.settings
    dedicate_process(settings.device)
    if no_sandbox:
        settings = replace(settings, sandbox=False, no_sandbox=True)
    stored = replace(stored, task=without_secrets(stored.task), settings=settings)
    with Server.launched(Launch.of(settings, [store], is_trusted(stored.task))) as server:
        first, smallest = replay(stored, server)
    lines = [f"{stored.record.name} {stored.record.dtype}: {first.verdict}"]
    script = None
    if first.failure and smallest.failure:
        lines += [*failure_lines(first.failure), *filter(None, [first.traceback])]
        if smallest is not first:
            lines += [
                f"\nShrunk to {smallest.case.named_call}",
                *failure_lines(smallest.failure)[1:],
            ]
        stem = re.sub(r"\W+", "_", f"{stored.record.name} {stored.case}")
        script = out or store.parent / f"reproduce_{stem}.py"
        write_text(script, reproducer(stored, smallest), [store], signature=SIGNATURE)
        lines.append(f"\nTo reproduce it: python {script}")
    elif any(failure.case == stored.case for failure in stored.record.failures):
        lines[0] += f" on {stored.case} alone. The failure depends on earlier calls, or on timing."
    console(stderr=json).print(printable("\n".join(lines)), soft_wrap=True)
    if json:
        found = {"failure": first.failure, "shrunk": smallest.failure, "script": script}
        print_json({"name": stored.record.name, "verdict": first.verdict, **found})
    return Exit.KERNEL_FAILED if first.failure else Exit.OK
