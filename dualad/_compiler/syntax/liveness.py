"""Which variables a function may still read at each branch and loop.

Only those are joined or carried, so a temporary that one side alone defines does no harm.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]
NONE: Names = frozenset()

SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_CONDITIONAL = ast.BoolOp, ast.IfExp, *_COMPREHENSIONS, *SCOPES
#: These use up a generator expression at once.
_CONSUMERS = frozenset("all any dict list max min set sorted sum tuple".split())


class Live(NamedTuple):
    after: Names
    #: For a loop: between two rounds, at the start of its body, and at the end of that
    between: Names = NONE
    at_start: Names = NONE
    at_end: Names = NONE


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and all below it, but for the bodies of inner functions and classes."""
    yield node
    for field, value in ast.iter_fields(node):
        if not (isinstance(node, SCOPES) and field == "body"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from in_scope(child)


def declared(body: Sequence[ast.stmt], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    nodes = (node for statement in body for node in in_scope(statement))
    return frozenset(name for node in nodes if isinstance(node, kind) for name in node.names)


def local_names(function: ast.FunctionDef) -> Names:
    nodes = [node for statement in function.body for node in in_scope(statement)]
    targets = (node.target for node in nodes if isinstance(node, ast.comprehension))
    private = {id(node) for target in targets for node in ast.walk(target)}
    names = {node.arg for node in in_scope(function.args) if isinstance(node, ast.arg)}
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and id(node) not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)  # a definition, an exception that is caught, or a pattern's capture
    return (
        frozenset(names)
        - declared(function.body, ast.Global)
        - declared(function.body, ast.Nonlocal)
    )


def _reads(node: ast.AST | None) -> Names:
    """The names that `node` may read from the scope around it."""
    if node is None:
        return NONE
    if isinstance(node, ast.Name):
        return NONE if isinstance(node.ctx, ast.Store) else frozenset([node.id])
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return _reads(node.value) | {node.target.id}
    found = NONE.union(*map(_reads, ast.iter_child_nodes(node)))
    if isinstance(node, _COMPREHENSIONS):
        own = NONE.union(*(_assigned(x.target) for x in node.generators))
        return (found - own) | _reads(node.generators[0].iter)
    if isinstance(node, ast.Lambda):
        return (found - {x.arg for x in node.args.args}) | _reads(node.args)
    if isinstance(node, ast.FunctionDef):
        head = [node.args, *node.decorator_list, node.returns]
        return (found - local_names(node)).union(*map(_reads, head))
    return found


def _assigned(node: ast.AST) -> Names:
    """The names that `node` is sure to assign to."""
    if isinstance(node, ast.Name):
        return frozenset([node.id]) if isinstance(node.ctx, ast.Store) else NONE
    if isinstance(node, ast.FunctionDef):
        return frozenset([node.name])
    is_chain = isinstance(node, ast.Compare) and len(node.ops) > 1
    is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
    if is_chain or is_declaration or isinstance(node, (*_CONDITIONAL, ast.Assert)):
        return NONE
    return NONE.union(*map(_assigned, ast.iter_child_nodes(node)))


def _before(node: ast.AST, after: Names) -> Names:
    return (after - _assigned(node)) | _reads(node)


def _captured(body: Sequence[ast.stmt]) -> Names:
    """The names that inner functions and generators read, which may happen at any time."""
    nodes = [node for statement in body for node in in_scope(statement)]
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    used_up = {id(x.args[0]) for x in calls if getattr(x.func, "id", None) in _CONSUMERS}
    lazy = (x for x in nodes if isinstance(x, (*SCOPES, ast.GeneratorExp)))
    return NONE.union(*(_reads(x) for x in lazy if isinstance(x, SCOPES) or id(x) not in used_up))


class _Jumps(NamedTuple):
    """What is live wherever a statement may go other than to the next."""

    on_error: Names
    on_break: Names = NONE
    on_continue: Names = NONE


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.captured = _captured(body)
        self.at: dict[ast.AST, Live] = {}
        self._block(body, self.captured, _Jumps(self.captured))

    def _block(self, body: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for statement in reversed(body):
            live = self._statement(statement, live | jumps.on_error, jumps)
        return live | jumps.on_error

    def _statement(self, node: ast.stmt, after: Names, jumps: _Jumps) -> Names:
        self.at[node] = Live(after)
        match node:
            case ast.If():
                sides = (self._block(side, after, jumps) for side in (node.body, node.orelse))
                return _before(node.test, NONE.union(*sides))
            case ast.For() | ast.While():
                return self._loop(node, after, jumps)
            case ast.Return() | ast.Raise():
                return _reads(node)
            case ast.Break():
                return jumps.on_break
            case ast.Continue():
                return jumps.on_continue
            case ast.With():  # it may swallow an error
                inside = self._block(node.body, after, jumps._replace(on_error=after))
                return inside.union(*map(_reads, node.items))
            case ast.Try() | ast.TryStar():
                rest = [*node.handlers, *node.orelse, *node.finalbody]
                later = after.union(jumps.on_break, jumps.on_continue, *map(_reads, rest))
                jumps = jumps._replace(on_error=later)
                for block in (*(x.body for x in node.handlers), node.orelse, node.finalbody):
                    self._block(block, later, jumps)
                return self._block(node.body, later, jumps)
            case ast.Match():
                cases = [self._block(case.body, after, jumps) for case in node.cases]
                return after.union(_reads(node), *cases)
        return _before(node, after)

    def _loop(self, node: ast.For | ast.While, after: Names, jumps: _Jumps) -> Names:
        at_start, ended = NONE, self._block(node.orelse, after, jumps)
        while True:
            between = at_start | ended
            at_end = _before(node.test, between) if isinstance(node, ast.While) else between
            found = self._block(node.body, at_end, _Jumps(jumps.on_error, after, at_end))
            if isinstance(node, ast.For):
                found = _before(node.target, found) | jumps.on_error
            if found <= at_start:
                break
            at_start |= found
        self.at[node] = Live(after, between | after, at_start, at_end)
        return _before(node.iter, at_end) if isinstance(node, ast.For) else at_end
