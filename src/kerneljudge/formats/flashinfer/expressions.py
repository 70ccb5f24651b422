"""Axis expressions and constraints. They are parsed and walked, and never given to `eval`."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

_MOST_CHARACTERS = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max}


class NotAnExpression(ValueError):
    """It has something other than arithmetic, comparisons, shapes and single elements."""


class Unknown(LookupError):
    """It needs a value that was not given."""


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > _MOST_CHARACTERS:
            raise NotAnExpression(f"it is longer than {_MOST_CHARACTERS} characters")
        try:
            self.tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise NotAnExpression("it does not parse") from None
        self.names: set[str] = set()
        self._evaluate = self._compiled(self.tree)

    def value(self, known: Mapping[str, Any]) -> Any:
        """`known` has a number for an axis, and a tensor, perhaps without data, for an input."""
        try:
            return self._evaluate(known)
        except KeyError as error:
            raise Unknown(*error.args) from None

    def equated(self) -> "tuple[str, Expression] | None":
        """Both sides of `axis == ...`."""
        match self.tree:
            case ast.Compare(ast.Name(name), [ast.Eq()], [right]):
                return name, expression(ast.unparse(right))
        return None

    def last_element_of(self) -> str | None:
        """The input's name, if this is `input[-1]` or `input[-1].item()`."""
        name, _, rest = ast.unparse(self.tree).partition("[")
        return name if rest in ("-1]", "-1].item()") else None

    def _compiled(self, node: ast.expr) -> Callable[[Mapping[str, Any]], Any]:
        match node:
            case ast.Constant(int() | float() as number):
                return lambda known: number
            case ast.Name(name):
                self.names.add(name)
                return lambda known: known[name]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op, values):
                combine = all if isinstance(op, ast.And) else any
                return self._applied(lambda *truths: combine(truths), *values)
            case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
                tests = [_OPERATORS[type(op)] for op in ops]
                return self._applied(
                    lambda *sides: all(map(operator.call, tests, sides, sides[1:])), left, *rest
                )
            case ast.Subscript(ast.Attribute(ast.Name() as tensor, "shape"), index):
                return self._applied(lambda given, dim: given.shape[dim], tensor, index)
            case ast.Subscript(ast.Name() as tensor, index):
                return self._applied(_element, tensor, index)
            case ast.Call(ast.Attribute(ast.Subscript() as element, "item"), [], []):
                return self._compiled(element)
            case ast.Call(ast.Name("len"), [ast.Name() as tensor], []):
                return self._applied(len, tensor)
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _FUNCTIONS:
                return self._applied(_FUNCTIONS[name], *arguments)
        raise NotAnExpression(f"'{ast.unparse(node)[:60]}' is not supported")

    def _applied(
        self, function: Callable[..., Any], *nodes: ast.expr
    ) -> Callable[[Mapping[str, Any]], Any]:
        operands = [self._compiled(node) for node in nodes]
        return lambda known: function(*(operand(known) for operand in operands))


@cache
def expression(text: str) -> Expression:
    return Expression(text)


def _element(tensor: Any, index: int) -> Any:
    if tensor.is_meta:
        raise Unknown
    return tensor[index].item()
