"""Mutation rules for Triton and PyTorch. Each takes a node and yields what to put in its place."""

import ast
import copy

import names

UNMUTATED = ("reference", "get_inputs")
OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
}
COMPARISONS = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
FUNCTIONS = {
    "maximum": "minimum",
    "max": "min",
    "amax": "amin",
    "exp": "exp2",
    "log": "log2",
}
INFINITIES = ("-math.inf", "-float('inf')")


def changed(node, **fields):
    return type(node)(**{**dict(ast.iter_fields(node)), **fields})


def plus(node, amount):
    operator = ast.Add() if amount > 0 else ast.Sub()
    return ast.BinOp(node, operator, ast.Constant(abs(amount)))


def parse(text):
    return ast.parse(text, mode="eval").body


def mask(node, scope):
    match node:
        case ast.Call(keywords=keywords) if any(k.arg == "mask" for k in keywords):
            yield changed(node, keywords=[k for k in keywords if k.arg not in ("mask", "other")])
        case ast.Call(func=ast.Attribute(attr="where"), args=[_, kept, other]):
            yield from (kept, other)
        case ast.BinOp(op=ast.BitAnd()):
            yield from (node.left, node.right, changed(node, op=ast.BitOr()))


def bound(node, scope):
    match node:
        case ast.Compare(ops=[operator], comparators=[limit]):
            yield changed(node, ops=[COMPARISONS[type(operator)]()])
            if isinstance(operator, ast.Lt):
                yield changed(node, comparators=[plus(limit, -1)])
        case ast.Call(func=ast.Name(id="range"), args=[start, stop, *step]):
            yield changed(node, args=[plus(start, 1), stop, *step])
            yield changed(node, args=[start, plus(stop, -1), *step])
            if step:  # only the whole tiles
                yield changed(node, args=[start, plus(ast.BinOp(stop, ast.Sub(), *step), 1), *step])
            else:
                yield changed(node, args=[start, plus(stop, 1)])
        case ast.Call(func=ast.Attribute(attr="cdiv"), args=[size, block]):
            yield ast.BinOp(size, ast.FloorDiv(), block)
        case ast.Name(id=name, ctx=ast.Load()) if names.SIZES.get(name) in scope:
            yield parse(names.SIZES[name])


def index(node, scope):
    match node:
        case ast.Call(func=ast.Attribute(attr="arange" | "program_id")):
            yield plus(node, 1)
        case ast.Slice(lower=lower, upper=upper):
            if lower:
                yield changed(node, lower=plus(lower, 1))
            if upper:
                yield changed(node, upper=plus(upper, -1))
        case ast.Name(id=name, ctx=ast.Load()) if names.INDICES.get(name) in scope:
            yield parse(names.INDICES[name])


def stride(node, scope):
    match node:
        case ast.Name(id=name, ctx=ast.Load()) if names.is_stride(name):
            yield from map(parse, names.wrong_strides(name, scope))
        case ast.Call(func=ast.Attribute(attr="contiguous", value=tensor)):
            yield tensor


def operator(node, scope):
    match node:
        case ast.BinOp(op=op) if type(op) in OPERATORS:
            yield from (changed(node, op=OPERATORS[type(op)]()), node.left)
        case ast.AugAssign(op=op):
            yield changed(node, op=OPERATORS[type(op)]())
            yield ast.Assign([node.target], node.value, lineno=0)
        case ast.UnaryOp(op=ast.USub()):
            yield node.operand
        case ast.Attribute(attr=name) if name in FUNCTIONS:
            yield changed(node, attr=FUNCTIONS[name])
        case ast.Call(func=ast.Attribute(attr="sqrt"), args=[argument]):
            yield argument


def initial(node, scope):
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="tl"), attr="zeros"), args=[shape]):
            yield changed(node, func=parse("tl.full"), args=[shape, ast.Constant(1.0)])
        case ast.Attribute(value=ast.Name(id="torch"), attr="zeros"):
            yield changed(node, attr="ones")
        case ast.Assign(value=ast.Constant(value=0.0)) | ast.keyword(value=ast.Constant(value=0.0)):
            yield changed(node, value=ast.Constant(1.0))
        case ast.UnaryOp() if ast.unparse(node) in INFINITIES:
            yield from (ast.Constant(0.0), ast.Constant(-1e4))


def constant(node, scope):
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield from (parse(repr(value)) for value in names.wrong_constants(node.value))


def accumulator(node, scope):
    if isinstance(node, ast.Attribute) and node.attr == "float32":
        yield changed(node, attr="float16")
        if node.value.id == "torch":  # Triton's interpreter has no bfloat16 arithmetic
            yield changed(node, attr="bfloat16")


RULES = (mask, bound, index, stride, operator, initial, constant, accumulator)


def normalise(source):
    """One statement a line, as mutants are written, so that a mutant differs in one line."""
    return ast.unparse(ast.parse(source))


def mutate(source):
    """Yields the rule's name and the mutated source. Block sizes, set outside functions, stay."""
    tree = ast.parse(source)
    for function in tree.body:
        if not isinstance(function, ast.FunctionDef) or function.name in UNMUTATED:
            continue
        nodes = [node for statement in function.body for node in ast.walk(statement)]
        scope = [argument.arg for argument in function.args.args]
        scope += [node.id for node in nodes if isinstance(node, ast.Name)]
        for node in nodes:
            for rule in RULES:
                for new in rule(node, scope):
                    # deepcopy takes what its memo holds for a node as that node's copy.
                    mutated = copy.deepcopy(tree, {id(node): new})
                    yield rule.__name__, ast.unparse(ast.fix_missing_locations(mutated))
