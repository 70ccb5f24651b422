"""Running a kernel's IR over its grid.

Many programs run in step, as one array operation each. Where they part ways at a branch, each
group goes on alone and their results are joined. Those that are done with a loop drop out of it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from kerneljudge.runtimes.memory.buffers import Buffers, address_of, tag_of
from kerneljudge.runtimes.ptx.findings import DeviceAssertion
from kerneljudge.runtimes.runs import Endless, Run, Unsupported
from kerneljudge.runtimes.triton import arithmetic, libdevice, products, shapes
from kerneljudge.runtimes.triton.endless import Trips
from kerneljudge.runtimes.triton.ir import (
    Operation,
    Region,
    Value,
    entry,
    expanded,
)
from kerneljudge.runtimes.triton.kernel import Kernel
from kerneljudge.runtimes.triton.memory import Accesses, program_name
from kerneljudge.runtimes.triton.promises import MARK, Promises, assume
from kerneljudge.runtimes.triton.reach import see_block

_RULES = arithmetic.RULES | libdevice.RULES | shapes.RULES | products.RULES
_RULES |= {
    "tt.addptr": lambda op, pointers, offsets: (
        pointers + offsets.astype(np.int64) * op.type.pointee.itemsize
    ),
    "tt.ptr_to_int": lambda op, pointers: address_of(pointers, tag_of(pointers)),
    # A program is one thread here and launches are in order, so these have nothing to do.
    **dict.fromkeys(("gpu.barrier", "ttg.barrier", "ttg.local_barrier"), lambda op: []),
    **dict.fromkeys(
        ("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"), lambda op: []
    ),
    "llvm.intr.assume": assume,
}


class _Scope(dict[str, Value]):
    """The values of some programs, by name. Those defined outside are fetched when first used."""

    def __init__(
        self, programs: Value, outer: "_Scope | None" = None, chosen: Value | None = None
    ) -> None:
        self.programs, self._outer, self._chosen = programs, outer, chosen

    def __missing__(self, name: str) -> Value:
        assert self._outer is not None, name
        value = self[name] = self.narrowed(self._outer[name])
        return value

    def narrowed(self, value: Value) -> Value:
        return value if len(value) == 1 or self._chosen is None else value[self._chosen]


class Machine:
    def __init__(
        self, kernel: Kernel, grid: tuple[int, ...], buffers: Buffers, promises: Promises, run: Run
    ) -> None:
        self._kernel, self._grid, self._buffers, self._run = kernel, grid, buffers, run
        memory = Accesses(buffers, grid, promises, run)
        self._memory, self._promises = memory.memory, promises
        self._accesses: dict[str, Callable[..., Any]] = {
            "tt.load": memory.load,
            "tt.atomic_load": memory.load,
            "tt.store": memory.store,
            "tt.atomic_store": memory.update,
            "tt.atomic_rmw": memory.update,
            "tt.atomic_cas": memory.compare_and_swap,
            "tt.int_to_ptr": lambda op, programs, addresses: buffers.to_pointers(addresses),
            "tt.get_program_id": self._program_id,
            "tt.get_num_programs": self._num_programs,
        }
        self._controls: dict[str, Callable[..., list[Value]]] = {
            "scf.if": self._if,
            "scf.for": self._for,
            "scf.while": self._while,
            "tt.call": self._call,
            "tt.reduce": self._reduce,
            "tt.scan": self._scan,
            "tt.map_elementwise": self._map,
            "tt.assert": self._assert,
            "tt.print": self._print,
        }

    def launch(self, arguments: list[Value]) -> None:
        count, before = math.prod(self._grid), self._run.work
        for start in range(0, count, self._kernel.programs_in_step):
            end = min(count, start + self._kernel.programs_in_step)
            scope = _Scope(np.arange(start, end, dtype=np.int32))
            self._region(self._kernel.body, scope, arguments)
            # Halved, since the first programs may have the most to do.
            self._run.foresee((self._run.work - before) * (count - end) // end // 2)

    def _region(
        self, region: Region, scope: _Scope, arguments: Sequence[Value], label: str | None = None
    ) -> list[Value]:
        """Run from a block to the region's end, and return what the region yields."""
        block = region[label] if label else entry(region)
        fixed, for_each = self._kernel.work[block]
        self._run.spend(int(fixed + for_each * len(scope.programs)))
        scope.update(zip(block.arguments, arguments, strict=True))
        *body, last = block.operations
        for op in body:
            results = self._operation(op, scope, [scope[name] for name in op.operands])
            if isinstance(results, list):
                scope.update(zip(op.results, results, strict=True))
            else:
                scope[op.results[0]] = results
        see_block(self._run.reach, self._kernel, block, scope, self._buffers)
        operands = [scope[name] for name in last.operands]
        if not last.successors:
            return operands
        if last.name == "cf.br":
            return self._region(region, scope, operands, last.successors[0])
        assert last.name == "cf.cond_br", last.name
        split = 1 + last.attributes["operandSegmentSizes"][1]

        def branch(group: _Scope, taken: int) -> list[Value]:
            passed = map(group.narrowed, operands[1:split] if taken else operands[split:])
            return self._region(region, group, list(passed), last.successors[0 if taken else 1])

        return _by_group(scope, operands[0], branch)

    def _operation(self, op: Operation, scope: _Scope, operands: list[Value]) -> Any:
        if rule := _RULES.get(op.name):
            return rule(op, *operands)
        if access := self._accesses.get(op.name):
            return access(op, scope.programs, *operands)
        if control := self._controls.get(op.name):
            return control(op, scope, *operands)
        raise Unsupported(f"{op.name} at {op.line()}")

    def _program_id(self, op: Operation, programs: Value) -> Value:
        axis = op.attributes["axis"]
        index: Value = programs // math.prod(self._grid[:axis]) % self._grid[axis]
        return index

    def _num_programs(self, op: Operation, programs: Value) -> Value:
        return np.array([self._grid[op.attributes["axis"]]], np.int32)

    def _call(self, op: Operation, scope: _Scope, *arguments: Value) -> list[Value]:
        function = self._kernel.functions[op.attributes["callee"]]
        return self._region(function, _Scope(scope.programs), arguments)

    def _if(self, op: Operation, scope: _Scope, condition: Value) -> list[Value]:
        def branch(group: _Scope, taken: int) -> list[Value]:
            region = op.regions[0 if taken else 1]
            return self._region(region, group, []) if region else []

        return _by_group(scope, condition, branch)

    def _for(
        self, op: Operation, scope: _Scope, start: Value, end: Value, step: Value, *initial: Value
    ) -> list[Value]:
        # As on a GPU, a step known only at run time is taken to be positive.
        if (stuck := (step <= 0) & (start < end)).any():
            raise self._endless(op, scope.programs[stuck.argmax()], "its step is not positive")
        trips = np.where(start < end, -((start.astype(np.int64) - end) // step), 0)
        count, index, carried, done = len(scope.programs), start, list(initial), 0
        running, group = np.arange(count), _Scope(scope.programs, scope)
        finished: list[tuple[Value, list[Value]]] = []
        while True:
            for _ in range(int(trips.min()) - done):
                carried = self._region(op.regions[0], group, [index, *carried])
                index = index + step
            done = int(trips.min())
            if not (going := trips > done).any():
                return _joined(count, [*finished, (running, carried)]) if finished else carried
            finished.append((running[~going], _narrowed(carried, ~going)))
            running, trips, index, step, *carried = _narrowed(
                [running, trips, index, step, *carried], going
            )
            group = _Scope(scope.programs[running], scope, running)

    def _while(self, op: Operation, scope: _Scope, *initial: Value) -> list[Value]:
        count, carried = len(scope.programs), list(initial)
        running, group, trips = np.arange(count), scope, Trips(op)
        finished: list[tuple[Value, list[Value]]] = []
        while True:
            condition, *passed = self._region(op.regions[0], group, carried)
            if not condition.any():
                return _joined(count, [*finished, (running, passed)]) if finished else passed
            if not condition.all():
                finished.append((running[~condition], _narrowed(passed, ~condition)))
                running, *passed = _narrowed([running, *passed], condition)
                group, trips = _Scope(scope.programs[running], scope, running), Trips(op)
            carried = self._region(op.regions[1], group, passed)
            if trips.never_end(group, self._memory.changes):
                if trips.condition.waits and group.programs[0] < math.prod(self._grid) - 1:
                    raise Unsupported(f"a wait at {op.line()} for a program that has not started")
                raise self._endless(op, group.programs[0], "its condition can no longer change")

    def _endless(self, op: Operation, program: int, why: str) -> Endless:
        name = program_name(self._grid, program)
        return Endless(f"the loop at {op.line(quoted=True)} never ends in {name}: {why}")

    def _lanewise(self, op: Operation, scope: _Scope, *values: Value) -> list[Value]:
        """Run a region of scalars on arrays of one shape, each element as if it were a program."""
        block = entry(op.regions[0])
        if len(block.operations) == 2 and block.operations[0].operands == block.arguments:
            only, last = block.operations
            if (rule := arithmetic.RULES.get(only.name)) and last.operands == only.results:
                self._run.spend(values[0].size)
                return [rule(only, *values)]  # as for a sum or a maximum
        shape, size = values[0].shape, values[0].size
        programs = np.broadcast_to(scope.programs[0], size)
        flat = [value.reshape(-1) for value in values]
        results = self._region(op.regions[0], _Scope(programs, scope), flat)
        return [expanded(result, (), size).reshape(shape) for result in results]

    def _reduce(self, op: Operation, scope: _Scope, *operands: Value) -> list[Value]:
        """By halves, as a warp's shuffles do. So a function that does not commute goes wrong."""
        axis, combine = op.attributes["axis"] + 1, partial(self._lanewise, op, scope)
        values = [np.moveaxis(value, axis, -1) for value in shapes.whole_operands(op, *operands)]
        while half := values[0].shape[-1] // 2:
            values = combine(*(v[..., :half] for v in values), *(v[..., half:] for v in values))
        return [value[..., 0] for value in values]

    def _scan(self, op: Operation, scope: _Scope, *operands: Value) -> list[Value]:
        axis, combine = op.attributes["axis"] + 1, partial(self._lanewise, op, scope)
        way = -1 if op.attributes["reverse"] else 1
        whole = shapes.whole_operands(op, *operands)
        values = [np.moveaxis(value, axis, -1)[..., ::way].copy() for value in whole]
        for level in range(values[0].shape[-1].bit_length() - 1):
            reach = 1 << level
            totals = combine(*(v[..., :-reach] for v in values), *(v[..., reach:] for v in values))
            for value, total in zip(values, [total.copy() for total in totals], strict=True):
                value[..., reach:] = total
        return [np.moveaxis(value[..., ::way], -1, axis) for value in values]

    def _map(self, op: Operation, scope: _Scope, *operands: Value) -> list[Value]:
        pack, whole = op.attributes["pack"], shapes.whole_operands(op, *operands)
        packed = [part for value in whole for part in value.reshape(-1, pack).T]
        parts = self._lanewise(op, scope, *packed)
        groups = (parts[start : start + pack] for start in range(0, len(parts), pack))
        return [np.stack(group, axis=-1).reshape(whole[0].shape) for group in groups]

    def _assert(self, op: Operation, scope: _Scope, condition: Value) -> list[Value]:
        if not condition.all():
            raise DeviceAssertion(f"{op.attributes['message']} at {op.line(quoted=True)}")
        return []

    def _print(self, op: Operation, scope: _Scope, *values: Value) -> list[Value]:
        if op.attributes["prefix"].startswith(MARK):
            self._promises.check(op, *values)
            return []
        pairs = zip(values, op.operand_types, strict=True)
        whole = [expanded(value, kind.shape, len(scope.programs)) for value, kind in pairs]
        for program, *own in zip(scope.programs, *whole, strict=True):
            print(f"pid {program}{op.attributes['prefix']}", *own)
        return []


def _by_group(scope: _Scope, keys: Value, run: Callable[[_Scope, int], list[Value]]) -> list[Value]:
    """Run once for each distinct key, with the programs that have it."""
    if len(keys) == 1 or (keys == keys[0]).all():
        return run(_Scope(scope.programs, scope), int(keys[0]))
    groups = {int(key): np.flatnonzero(keys == key) for key in np.unique(keys)}
    parts = [
        (own, run(_Scope(scope.programs[own], scope, own), key)) for key, own in groups.items()
    ]
    return _joined(len(scope.programs), parts)


def _narrowed(values: list[Value], chosen: Value) -> list[Value]:
    return [value if len(value) == 1 else value[chosen] for value in values]


def _joined(count: int, parts: list[tuple[Value, list[Value]]]) -> list[Value]:
    joined = []
    for pieces in zip(*(values for _, values in parts), strict=True):
        shape = np.broadcast_shapes(*(piece.shape[1:] for piece in pieces))
        whole = np.empty((count, *shape), pieces[0].dtype)
        for (own, _), piece in zip(parts, pieces, strict=True):
            whole[own] = piece
        joined.append(whole)
    return joined
