"""Converting the code of a function, so that its control flow calls the methods of `Site`s.

Each block becomes an inner function that shares the variables of the whole. It returns None if it
runs to its end, and otherwise the jump that it makes:

    if x > 0:                   def then():
        return x                    return function.on_return(x)
    y = -x                      if jump := site.on_if(x > 0, then, None):
                                    return jump
                                y = -x

Sites are constants of the new code, so it has the globals and the closure of the old, and each
instruction keeps its line. Generators, coroutines and the bodies of classes stay as they are.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeVar

from dualad._compiler.syntax.folds import Comprehension, as_loop, fold_in
from dualad._compiler.syntax.liveness import NONE, Live, Liveness, declared, in_scope, local_names
from dualad._compiler.syntax.sources import (
    Definition,
    Source,
    codes_in,
    compiled,
    postpones_annotations,
)

Node = TypeVar("Node", bound=ast.AST)
#: Makes a site from its line, its live variables, and the `with` and `finally` blocks around it
MakeSite = Callable[[int, Live, int], object]

#: No source can spell a name of ours.
_OURS, _JUMP = "<dualad ", "<dualad jump>"
#: With one of these, a function reads its variables by name.
_INTROSPECTIVE = frozenset(
    "_getframe currentframe dir eval evaluate exec locals query vars".split()
)
_SUSPENDING = ast.Yield, ast.YieldFrom, ast.Await
_COMPOUND = ast.If, ast.For, ast.While, ast.Assert
_LAZY_ITERABLES = frozenset({"enumerate", "range", "reversed", "zip"})


def converted_code(code: CodeType, source: Source, make_site: MakeSite) -> CodeType:
    """`code` with its control flow converted, if that can be done."""
    node, sites = source.node, dict[str, object]()

    def site(node: ast.stmt | ast.expr, live: Live, depth: int) -> ast.expr:
        sites[name := f"{_OURS}site {len(sites)}>"] = make_site(node.lineno, live, depth)
        return ast.Constant(name)

    if not _can_convert(node):
        return code
    if isinstance(node, ast.Lambda):
        node = _located(_definition(_OURS, node.args, [ast.Return(node.body)]), node)
    _Converter(site, "__class__" in code.co_freevars).convert(node)
    if not sites:
        return code
    # The new function gets its defaults from the old, and is defined where the same names are free.
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in ast.walk(arguments):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    inner = _definition(f"{_OURS}function>", arguments, node.body)
    outer: ast.stmt = _definition(f"{_OURS}scope>", _parameters(*code.co_freevars), [inner])
    if source.owner is not None:
        outer = ast.ClassDef(
            name=source.owner, bases=[], keywords=[], body=[outer], decorator_list=[]
        )
    ast.fix_missing_locations(ast.copy_location(outer, node))
    module = compiled([outer], code.co_filename, postpones_annotations(code))
    new = next(x for x in codes_in(module) if x.co_name == inner.name)
    return _finished(new, sites, code) if new.co_freevars == code.co_freevars else code


def _finished(code: CodeType, sites: dict[str, object], named: CodeType) -> CodeType:
    """`code` with the sites for their names, and its blocks `named` like their function."""
    if code.co_name.startswith(_OURS):
        code = code.replace(co_name=named.co_name, co_qualname=named.co_qualname)
    constants = (
        _finished(x, sites, code)
        if isinstance(x, CodeType)
        else sites.get(x, x)
        if type(x) is str
        else x
        for x in code.co_consts
    )
    return code.replace(co_consts=tuple(constants))


def _can_convert(function: Definition) -> bool:
    body = function.body if isinstance(function.body, list) else [function.body]
    nodes = [node for part in body for node in in_scope(part)]
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    names = (getattr(x, "id", None) or getattr(x, "arg", None) or "" for x in ast.walk(function))
    return not (
        any(isinstance(node, _SUSPENDING) for node in nodes)
        or any(
            (getattr(x, "id", None) or getattr(x, "attr", "")) in _INTROSPECTIVE and _reads_frame(x)
            for x in called
        )
        or any(name.startswith("__") and not name.endswith("__") for name in names)
    )


def _reads_frame(callee: ast.expr) -> bool:
    """The user's own method `evaluate` does not, but that of `numexpr` does."""
    is_method = isinstance(callee, ast.Attribute) and callee.attr == "evaluate"
    owner = getattr(getattr(callee, "value", None), "id", None)
    return not is_method or owner in ("ne", "numexpr")


def _parameters(*names: str) -> ast.arguments:
    args = list(map(ast.arg, names))
    return ast.arguments(posonlyargs=[], args=args, kwonlyargs=[], kw_defaults=[], defaults=[])


def _definition(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    return ast.FunctionDef(name=name, args=parameters, body=body, decorator_list=[])


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _lazy(node: ast.expr, *parameters: str) -> ast.expr:
    return ast.Lambda(_parameters(*parameters), node)


def _call(site: ast.expr, method: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(site, method, ast.Load()), list(args), [])


def _can_defer(nodes: Sequence[ast.expr]) -> bool:
    """Inside a lambda, `:=` would assign to another variable."""
    return not any(isinstance(x, ast.NamedExpr) for node in nodes for x in in_scope(node))


def _located(new: Node, old: ast.AST) -> Node:
    """Give the nodes that have no place yet the start of `old`."""
    for node in ast.walk(new):
        if "lineno" in node._attributes and not hasattr(node, "lineno"):
            place: Any = ast.copy_location(node, old)
            if place.end_lineno != place.lineno:  # or a call would count for the last line
                place.end_lineno, place.end_col_offset = place.lineno, place.col_offset + 1
    return new


class _Converter(ast.NodeTransformer):
    """Converts one function in place. Each inner function has a converter of its own."""

    def __init__(self, site: Callable[[Any, Live, int], ast.expr], has_class: bool) -> None:
        self._make_site, self._has_class = site, has_class
        self._live: dict[ast.AST, Live] = {}
        self._function: ast.expr | None = None
        self._loops: list[ast.expr] = []
        self._depth = self._blocks = 0
        #: The functions to define before the current statement, or None where none can be
        self._hoisted: list[ast.stmt] | None = None

    def convert(self, function: Definition) -> None:
        positional = function.args.posonlyargs + function.args.args
        self._self = positional[0].arg if positional and self._has_class else None
        if isinstance(function, ast.Lambda):
            function.body = self.visit(function.body)
            return
        body = function.body
        if not any(isinstance(x, _COMPOUND) for statement in body for x in in_scope(statement)):
            function.body = self._statements(body)
            return
        own, liveness = sorted(local_names(function)), Liveness(body)
        self._live = liveness.at
        self._function = self._make_site(function, Live(liveness.captured), 0)
        self._shared = [*own, *declared(body, ast.Nonlocal)], [*declared(body, ast.Global)]
        # An annotation makes a variable local, and a closure over all of them gives us their cells.
        names = (ast.Name(name, ast.Store()) for name in own)
        head = [ast.AnnAssign(name, ast.Constant(None), None, 1) for name in names]
        block = self._block(body)
        variables = _lazy(ast.Tuple(list(map(_load, own)), ast.Load()))
        run = ast.Return(_call(self._function, "on_function", _load(block.name), variables))
        function.body = [_located(x, function) for x in (*head, block, run)]

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        if new is node or not hasattr(node, "lineno"):
            return new
        return [_located(x, node) for x in new] if isinstance(new, list) else _located(new, node)

    def _site(self, node: ast.AST) -> ast.expr:
        return self._make_site(node, self._live.get(node, Live(NONE)), self._depth)

    def _statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        outer, statements = self._hoisted, list[ast.stmt]()
        for statement in body:
            self._hoisted = hoisted = list[ast.stmt]()
            new = self.visit(statement)
            statements += hoisted + (new if isinstance(new, list) else [new])
        self._hoisted = outer
        return statements

    def _block(self, body: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
        self._blocks += 1
        name, (cells, variables) = f"{_OURS}block {self._blocks}>", self._shared
        head: list[ast.stmt] = [ast.Nonlocal(cells)] if cells else []
        head += [ast.Global(variables)] if variables else []
        return _definition(name, _parameters(*parameters), head + self._statements(body))

    def _run(
        self, site: ast.expr, method: str, subject: ast.expr, *blocks: ast.FunctionDef | None
    ) -> list[ast.stmt]:
        """Define the blocks, hand them to the site, and pass on any jump."""
        names = (_load(block.name) if block else ast.Constant(None) for block in blocks)
        jump = ast.NamedExpr(ast.Name(_JUMP, ast.Store()), _call(site, method, subject, *names))
        return [*filter(None, blocks), ast.If(jump, [ast.Return(_load(_JUMP))], [])]

    def _otherwise(self, node: ast.If | ast.For | ast.While) -> ast.FunctionDef | None:
        return self._block(node.orelse) if node.orelse else None

    def visit_FunctionDef(self, node: Definition) -> ast.AST:
        if _can_convert(node):
            _Converter(self._make_site, self._has_class).convert(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return node if self._function is None else ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """Python refuses to annotate a variable that is `nonlocal`."""
        if self._function is None:
            return self.generic_visit(node)
        if node.value is None:
            return ast.Pass()
        return ast.Assign([self.visit(node.target)], self.visit(node.value))

    def visit_With(self, node: ast.With | ast.Try | ast.TryStar) -> ast.AST:
        self._depth += (cleans_up := isinstance(node, ast.With) or bool(node.finalbody))
        self.generic_visit(node)
        self._depth -= cleans_up
        return node

    visit_Try = visit_TryStar = visit_With

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        notice = _located(ast.Expr(_call(self._site(node), "on_except")), node)
        node.body = [notice, *self._statements(node.body)]
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        node.subject = self._inspected(self.visit(node.subject))
        for case in node.cases:
            case.body = self._statements(case.body)
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        if self._function is None:
            return self.generic_visit(node)
        value = self.visit(node.value) if node.value else ast.Constant(None)
        return ast.Return(_call(self._function, "on_return", value))

    def visit_Break(self, node: ast.Break) -> ast.AST:
        return ast.Return(_call(self._loops[-1], "on_break"))

    def visit_Continue(self, node: ast.Continue) -> ast.AST:
        return ast.Return(_call(self._loops[-1], "on_continue"))

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        site, test = self._site(node), self._test(node.test)
        return self._run(site, "on_if", test, self._block(node.body), self._otherwise(node))

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt] | ast.stmt:
        if not __debug__:
            return ast.Pass()
        site, test = self._site(node), self._test(_located(ast.UnaryOp(ast.Not(), node.test), node))
        failure = self._block([])
        failure.body.append(ast.Assert(ast.Constant(False), node.msg))
        return self._run(site, "on_if", test, failure, None)

    def _loop_body(self, site: ast.expr, body: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
        self._loops.append(site)
        block = self._block(body, *parameters)
        self._loops.pop()
        return block

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        site, test = self._site(node), self._block([])
        test.body.append(ast.Return(self._test(node.test)))
        blocks = self._loop_body(site, node.body), self._otherwise(node)
        return [test, *self._run(site, "on_while", _load(test.name), *blocks)]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        site, item = self._site(node), f"{_OURS}item>"
        first = _located(ast.Assign([node.target], _load(item)), node)
        blocks = self._loop_body(site, [first, *node.body], item), self._otherwise(node)
        return self._run(site, "on_for", self._iterable(site, node.iter), *blocks)

    def _iterable(self, site: ast.expr, node: ast.expr) -> ast.expr:
        """`zip(a, b)` would hide its arrays, so such a call is only described."""
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _LAZY_ITERABLES:
            args = [self._iterable(site, x) for x in node.args]
            describe = ast.Attribute(site, "on_iterable", ast.Load())
            return ast.Call(describe, [node.func, *args], list(map(self.visit, node.keywords)))
        converted: ast.expr = self.visit(node)
        return converted

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth counts."""
        if isinstance(node, ast.BoolOp) and _can_defer(node.values[1:]):
            truths = [_call(self._site(x), "on_truth", self._test(x)) for x in node.values]
            return _located(self._short_circuit(node, truths), node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _located(_call(self._site(node), "on_negation", self._test(node.operand)), node)
        converted: ast.expr = self.visit(node)
        return converted

    def _short_circuit(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        method = "on_and" if isinstance(node.op, ast.And) else "on_or"
        result = values[-1]
        for value in reversed(values[:-1]):
            result = _call(self._site(node), method, value, _lazy(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_defer(node.values[1:]):
            return self.generic_visit(node)
        return self._short_circuit(node, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _call(self._site(node), "on_not", self._test(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_defer([node.body, node.orelse]):
            return self.generic_visit(node)
        sides = (_lazy(self.visit(x)) for x in (node.body, node.orelse))
        return _call(self._site(node), "on_select", self._test(node.test), *sides)

    def _inspected(self, node: ast.expr) -> ast.expr:
        return _located(_call(self._site(node), "on_inspection", node), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        can_split = len(node.ops) > 1 and _can_defer(node.comparators)
        operands = list(map(self.visit, [node.left, *node.comparators]))
        is_none = any(isinstance(x, ast.Constant) and x.value is None for x in operands)
        if any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops) and not is_none:
            operands = list(map(self._inspected, operands))
        if not can_split:
            return ast.Compare(operands[0], node.ops, operands[1:])
        # Each operand is evaluated once, as the argument of a lambda.
        names = [f"{_OURS}operand {k}>" for k in range(len(operands))]
        tests = [
            ast.Compare(_load(a), [op], [_load(b)])
            for a, op, b in zip(names, node.ops, names[1:], strict=False)
        ]
        result: ast.expr = tests[-1]
        for k in reversed(range(2, len(operands))):
            rest = _lazy(ast.Call(_lazy(result, names[k]), [operands[k]], []))
            result = _call(self._site(node), "on_and", tests[k - 2], rest)
        return ast.Call(_lazy(result, *names[:2]), operands[:2], [])

    def visit_ListComp(self, node: ast.expr) -> ast.AST:
        """Its variables are not in reach of a function that is defined outside it."""
        outer, self._hoisted = self._hoisted, None
        self.generic_visit(node)
        self._hoisted = outer
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _fold(self, node: ast.Call, name: str, terms: Comprehension) -> ast.expr:
        """The call gets the comprehension both as a loop and as it is, each over its iterable."""
        assert self._hoisted is not None
        site, first, items = self._site(node), terms.generators[0], f"{_OURS}items>"
        iterable, first.iter = self._iterable(site, first.iter), _located(_load(items), first.iter)
        self._blocks += 1
        total = f"{_OURS}total>"
        parameters, body = _parameters(items, total), as_loop(name, copy.deepcopy(terms), total)
        loop = _located(_definition(f"{_OURS}block {self._blocks}>", parameters, body), node)
        self._hoisted.append(self.visit(loop))
        forms = ast.Constant(name), _load(loop.name), _lazy(self.visit(terms), items)
        return _call(site, "on_fold", node.func, *forms, iterable, *map(self.visit, node.args[1:]))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if self._hoisted is not None and (fold := fold_in(node)) and _can_defer(node.args):
            return self._fold(node, *fold)
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "super" and not node.args and self._self:
            return ast.Call(node.func, [_load("__class__"), _load(self._self)], [])
        node.func = _located(_call(self._site(node), "on_call", node.func), node.func)
        return node
