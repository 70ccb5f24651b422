"""The times of a `bench` run, our own or another timer's, as canon columns."""

from collections.abc import Iterator

from msgspec.structs import replace

from kerneljudge.store.bench import BenchRun
from kerneljudge.store.bench_records import cell_title
from kerneljudge.store.observations import Canon, Status
from kerneljudge.study.importers.files import measured


def bench_columns(found: BenchRun, name: str, slot: int, machine: str) -> Iterator[Canon]:
    """Turn a run's times into canon rows.

    A cell is a kernel. The values of a `--versus` parameter become columns, `NAME/VALUE`.

    The other side of `--against` is the column `NAME/before`.
    """
    walled = {result.title for result in found.results if result.quantity == "wall_time"}
    compared = {one.name: one.versus.partition("=")[0] for one in found.results if one.versus}
    for result in found.results:
        quantity = "wall_time" if result.title in walled else "cpu_time"
        if result.quantity != quantity or result.status in ("skipped", "missing"):
            continue
        labels = dict(result.labels)
        value = labels.pop(compared.get(result.name, ""), None)
        seconds = measured(result.value) if result.status == "ok" else None
        row = Canon(
            setup=name if value is None else f"{name}/{value}",
            kernel=cell_title(result.name, labels),
            slot=slot,
            machine=machine,
            status=Status.SOLVED if result.status == "ok" else Status.FAILED,
            candidate_ms=None if seconds is None else 1e3 * seconds,
        )
        yield row
        if result.before and (before := measured(result.before.value)):
            yield replace(
                row, setup=f"{row.setup}/before", status=Status.SOLVED, candidate_ms=1e3 * before
            )
