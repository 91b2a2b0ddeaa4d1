"""Finding the syntax tree of a function, and making sure that it is the one that runs."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.Lambda


class Source(NamedTuple):
    #: A tree of its own, which the caller may change
    node: Definition
    #: The innermost class around it, by which Python mangles private names
    owner: str | None


def compiled(statements: list[ast.stmt], path: str, postpones: bool) -> CodeType:
    """The code of a module. `postpones` is for `from __future__ import annotations`."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | postpones * __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # the user has had them once
        code: CodeType = compile(ast.Module(statements, []), path, "exec", flags, dont_inherit=True)
    return code


def postpones_annotations(code: CodeType) -> bool:
    return bool(code.co_flags & __future__.annotations.compiler_flag)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _parsed(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text).body


@functools.lru_cache(maxsize=32)
def _module(text: str, postpones: bool) -> tuple[list[range], dict[CodeType, CodeType]]:
    """The lines of each statement of a file, and all the code that it compiles to."""
    statements = _parsed(text)
    spans = [range(_first_line(x), (x.end_lineno or 0) + 1) for x in statements]
    return spans, {code: code for code in codes_in(compiled(statements, "", postpones))}


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min([node.lineno, *(x.lineno for x in getattr(node, "decorator_list", ()))])


def source_of(code: CodeType, variables: dict[str, Any]) -> Source | None:
    """None unless the text compiles to exactly `code`: the file may have been edited since."""
    path = code.co_filename
    if found := _source_in(linecache.getlines(path, variables), code):
        return found
    linecache.checkcache(path)  # the module may have been loaded again
    return _source_in(linecache.getlines(path, variables), code)


def _source_in(lines: list[str], code: CodeType) -> Source | None:
    postpones = postpones_annotations(code)
    try:
        spans, codes = _module("".join(lines), postpones)
        near = [span for span in spans if code.co_firstlineno in span]
        if not near:
            return None
        first, last = near[0].start - 1, near[-1].stop - 1
        statements = _parsed("\n" * first + "".join(lines[first:last]))
        # A notebook compiles each statement by itself, which can give other instructions.
        alone = (own for x in statements for own in codes_in(compiled([x], "", postpones)))
        # Equal code may have another qualified name, and we need the one that the text gives.
        if (twin := codes.get(code) or next(filter(code.__eq__, alone), None)) is None:
            return None
    except (SyntaxError, ValueError, RecursionError):
        return None
    found = [source for x in statements for source in _definitions(x, twin, None, 0)]
    return found[0] if len(found) == 1 else None


def _definitions(
    node: ast.AST, code: CodeType, owner: str | None, lambdas: int
) -> Iterator[Source]:
    """The definitions in `node` that `code` may come from. It lies within so many `lambdas`."""
    if isinstance(node, Definition) and _first_line(node) == code.co_firstlineno:
        if isinstance(node, ast.FunctionDef):
            is_it = node.name == code.co_name
        else:
            is_it = code.co_name == "<lambda>" and _covers(node, code)
            is_it &= code.co_qualname.count("<lambda>") == lambdas + 1
        if is_it:
            yield Source(node, owner)
    for child in ast.iter_child_nodes(node):
        is_member = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
        is_body = isinstance(node, ast.Lambda) and child is node.body
        inner = getattr(node, "name", None) if is_member else owner
        yield from _definitions(child, code, inner, lambdas + is_body)


def _covers(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the instructions of `code` lie in `node`. One line may hold several lambdas."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return all(
        start <= (line or 0, column or 0) and (last or 0, last_column) <= end
        for line, last, column, last_column in code.co_positions()
        if last_column
    )
