"""`sum`, `any` and `all` of a comprehension, as the loops and branches that they stand for."""

from __future__ import annotations

import ast
from typing import TypeAlias

Comprehension: TypeAlias = ast.GeneratorExp | ast.ListComp


def fold_in(call: ast.Call) -> tuple[str, Comprehension] | None:
    """The name that is called and the comprehension, if it is such a call.

    `any` and `all` of a list compute every item, so they are no loop that ends early.
    """
    match call:
        case ast.Call(ast.Name("sum"), [ast.GeneratorExp() | ast.ListComp() as terms, *start], []):
            is_plain = len(start) <= 1 and not any(isinstance(x, ast.Starred) for x in start)
            found = ("sum", terms) if is_plain else None
        case ast.Call(ast.Name("any" | "all" as name), [ast.GeneratorExp() as terms], []):
            found = name, terms
        case _:
            found = None
    return found if found and not any(x.is_async for x in found[1].generators) else None


def as_loop(name: str, terms: Comprehension, total: str) -> list[ast.stmt]:
    """The body of a function that gives the result. A sum starts from the variable `total`."""
    result: ast.expr = ast.Name(total, ast.Load())
    step: ast.stmt
    if name == "sum":
        added = ast.BinOp(ast.Name(total, ast.Load()), ast.Add(), terms.elt)
        step = ast.Assign([ast.Name(total, ast.Store())], added)
    else:
        test = terms.elt if name == "any" else ast.UnaryOp(ast.Not(), terms.elt)
        step = ast.If(test, [ast.Return(ast.Constant(name == "any"))], [])
        result = ast.Constant(name == "all")
    for generator in reversed(terms.generators):
        for test in reversed(generator.ifs):
            step = ast.If(test, [step], [])
        step = ast.For(generator.target, generator.iter, [step], [])
    return [step, ast.Return(result)]
