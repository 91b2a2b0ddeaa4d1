"""A seeded generator of programs with Python's control flow, compared with their eager calls.

To run many seeds:

    python tests/support/random_flow.py FIRST LAST [numpy jit boxes intel pocl ...]
"""

import collections
import linecache
import math
import random
import sys
import warnings

import numpy as np

import dualad as ad

INPUTS, ROWS, LENGTH = 4, 24, 34
TABLE = np.cos(np.arange(LENGTH) ** 2)
REALS, ARRAYS = ["a", "b", "c"], ["u", "v"]
FIELDS = ["box['k']", "pair[0]", "pair[-1]", "state.level"]
#: What each kind of program leaves out. A tame one holds nothing that may be refused.
WILD, TAME, BOXES = "wild", "tame", "boxes"


def define(source, name="f", **variables):
    """A function whose source only `linecache` has, as in a notebook."""
    path = f"<cell {hash(source)}>"
    linecache.cache[path] = len(source), None, source.splitlines(True), path
    namespace = {"__name__": "cell", "np": np, "math": math, "ad": ad, **variables}
    exec(compile(source, path, "exec"), namespace)
    return namespace[name]


class State:
    def __init__(self):
        self.level = 0.4


class Writer:
    def __init__(self, seed, kind):
        self.random, self.kind = random.Random(seed), kind
        self.helpers, self.counters, self.names = 0, [], 0
        self.in_loop, self.rounds = False, 1

    def pick(self, *choices):
        return self.random.choice(choices)

    def constant(self):
        return repr(round(self.random.uniform(-1, 1), 5))

    def index(self):
        return self.pick(*self.counters, *self.counters, "0", "-1", f"n % {LENGTH}")

    def real(self, depth=2):
        if not depth or self.random.random() < 0.2:
            leaves = [*REALS, *REALS, f"x[{self.random.randrange(INPUTS)}]", self.constant()]
            leaves += [f"{self.pick(*ARRAYS)}[{self.index()}]", f"TABLE[{self.index()}]"]
            leaves += FIELDS
            return self.pick(*leaves, "(n % 7) / 7.1", *(f"0.013 * {i}" for i in self.counters))
        table = "TABLE" if self.rounds == 1 else "TABLE[:2]"
        p, q, r = (self.real(depth - 1) for _ in range(3))
        forms = [
            f"np.sin({p})",
            f"0.5 * ({p} + {q})",
            f"np.tanh({p} * {q})",
            f"0.7 * math.cos({p}) - 0.2 * ({q})",
            f"({p} if {self.test(depth - 1)} else {q})",
            f"max({p}, {q} + 0.0113)",
            f"min([{p}, {q} - 0.0171, {r} + 0.0091])",
            f"(math.sqrt({p}) if {p} > 0.1013 else {q})",
            f"(np.log({p}) / 3 if {p} > 0.2017 else {q})",
            f"0.3 * ({self.test(depth - 1)})",
            f"sum(np.sin(w * {self.real(0)}) for w in {table} if w < {self.real(0)} + 0.0131) / 9",
        ]
        helpers = (f"h{k}(x, {p}, {q}, u)" for k in range(self.helpers) if self.rounds < 40)
        return self.pick(*forms, *helpers)

    def test(self, depth=2):
        if not depth or self.random.random() < 0.5:
            compared = f"{self.real(depth // 2)} {self.pick('<', '>', '>=')} {self.constant()}1"
            counted = (f"{i} % 3 == 1" for i in self.counters)
            return self.pick(compared, compared, compared, "flag", "n % 2 == 0", *counted)
        p, q = self.test(depth - 1), self.test(depth - 1)
        chain = f"-0.4131 < {self.real(depth - 1)} <= {self.real(0)} + 0.3117"
        quantified = f"all([{p}, {q}])", f"any(w > {self.real(0)} + 0.9113 for w in TABLE[:3])"
        return self.pick(f"({p} and {q})", f"({p} or {q})", f"(not {p})", f"({chain})", *quantified)

    def block(self, depth, most=3):
        count = self.random.randint(1, most)
        return [line for _ in range(count) for line in self.statement(depth)]

    def nested(self, head, lines):
        return [head, *(f"    {line}" for line in lines)]

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def simple(self):
        name, array, temporary = self.pick(*REALS), self.pick(*ARRAYS), self.name("t")
        forms = [
            [f"{name} = {self.real()}"],
            [f"{name} = {self.real()}"],
            [f"{temporary} = {self.real()}", f"{name} = 0.6 * {name} + 0.3 * {temporary}"],
            [f"{self.pick(*FIELDS)} = {self.real()}"],
            [f"bump({self.real(1)})"],
            [f"a, b = {self.real(1)}, a"],
            [f"n += {self.pick('1', '2', f'bool({self.test(1)})')}"],
            [f"flag = {self.test()}"],
            [f"{array}[{self.index()}] = {self.real()}"],
            [f"{array}[{self.index()}] += 0.01 * {self.real(1)}"],
            [f"{array}[1:4] *= 0.9 * np.cos({self.real(1)})"],
            [f"{name} = np.sum({array}) / {LENGTH}"],
        ]
        if self.kind == WILD and self.random.random() < 0.25:
            forms = [
                [f"log.append({self.real(1)})"],
                [f"log.append({self.real(1)})", f"{name} = log.pop(0)"],
                [self.pick("other = pair", "pair = other", "pair, other = other, pair")],
                [self.pick("pair = [a, pair[0]]", "pair.reverse()", "other[0] = b")],
                [self.pick("box = dict(box)", "box['k'] = box.pop('k') / 2", "box['new'] = a")],
                [f"{array} = np.sin({array}) * 0.9"],
                [self.pick("u = v", "u, v = v, u", "v = u[::-1]", "v = u.copy()")],
                [f"{name} = [0.1, a, 0.5][n % 3]"],
                [f"{name} = {{0: 0.3, 1: b}}[n % 2]"],
                [f"{name} = sorted([a, b + 0.0107])[0]"],
                [f"{name} = 0.2 if isinstance(n, int) else 0.7"],
                [f"{name} = len(str(n)) / 9.1"],
                [f"{name} = draws.uniform()"],
                [f"{name} = 0"],
            ]
        return self.pick(*forms)

    def jump(self):
        jumps = [f"return {self.real(1)}"] + ["break", "continue"] * 2 * self.in_loop
        if self.kind != BOXES and self.random.random() < 0.15:
            return self.nested(f"if {self.real(1)} > 0.8713:", ["raise ArithmeticError(a)"])
        before = self.simple() if self.random.random() < 0.5 else []
        return self.nested(f"if {self.test()}:", [*before, self.pick(*jumps)])

    def branch(self, depth):
        lines = self.nested(f"if {self.test()}:", self.block(depth - 1))
        if self.random.random() < 0.3:
            lines += self.nested(f"elif {self.test()}:", self.block(depth - 1))
        if self.random.random() < 0.5:
            last = [f"return {self.real(1)}"] * (self.random.random() < 0.15)
            lines += self.nested("else:", self.block(depth - 1) + last)
        return lines

    def loop(self, depth):
        i, item, name = self.name("i"), self.name("e"), self.pick(*REALS)
        length = self.pick(2, 3, LENGTH) if self.rounds < LENGTH else 2
        step = f"{name} = 0.5 * {name} + 0.4 * {item}"
        forms = [
            ([], f"for {i} in range({length}):", []),
            ([], f"for {i} in range({length} - 1, -1, -1):", []),
            ([], f"for {i}, {item} in enumerate(TABLE[:{length}]):", [step]),
            ([], f"for {item}, {i} in zip({self.pick(*ARRAYS)}, range({length})):", [step]),
            ([f"{i} = -1"], f"while {i} < {length} - 1:", [f"{i} += 1"]),
            ([f"{i} = 0"], f"while {i} < 3 and {self.test(1)}:", [f"{i} += 1"]),
            ([f"{i} = 0"], "while True:", [f"{i} += 1", f"if {i} > 2:", "    break"]),
            ([], f"for {i} in range(n % 4):", []),
        ]
        before, head, first = self.pick(*forms[: 7 if self.kind == BOXES else None])
        outside = self.in_loop, self.rounds
        self.in_loop, self.rounds = True, self.rounds * length
        self.counters.append(i)
        lines = before + self.nested(head, first + self.block(depth - 1))
        self.counters.pop()
        self.in_loop, self.rounds = outside
        if self.random.random() < 0.2:
            lines += self.nested("else:", self.block(depth - 1, 1))
        return lines

    def guarded(self, depth):
        body = self.block(depth - 1)
        return self.pick(
            self.nested("try:", body) + self.nested("except ArithmeticError:", self.simple()),
            self.nested("try:", body) + self.nested("finally:", self.simple()),
            self.nested("with np.errstate(all='ignore'):", body),
        )

    def statement(self, depth):
        chance = self.random.random()
        if not depth or chance < 0.35:
            return self.simple()
        if chance > 0.93 and self.kind == WILD:
            return self.guarded(depth)
        return self.jump() if chance < 0.5 else (self.branch if chance < 0.78 else self.loop)(depth)

    def function(self, head, first, depth):
        lines = [*first, "c, n, flag = 0.25, 0, False", "v = TABLE * np.cos(x[2])"]
        result = "a + 0.7 * b + 0.3 * c + 0.01 * n + 0.1 * flag + u @ TABLE / 9 + v[3] - v[-1]"
        lines += ["box, pair, state = {'k': 0.1}, [0.3, x[1] / 2], State()"]
        lines += self.nested(
            "def bump(by):", ["nonlocal c", "if by > 0.0313:", "    c = 0.5 * (c + by)"]
        )
        result += " + " + " - ".join(FIELDS)
        if self.kind == WILD:
            lines += ["log, other, draws = [], [0.7, 0.2], np.random.default_rng(3)"]
            result += " + sum(log) / 50 + other[0] + len(box)"
        return self.nested(head, [*lines, *self.block(depth, 4), f"return np.sin({result})"])

    def program(self):
        lines = []
        for k in range(self.pick(0, 0, 1, 2)):
            self.rounds = LENGTH  # so that the loops of a helper are short
            lines += self.function(f"def h{k}(x, a, b, u):", [], 2)
            self.helpers, self.rounds = k + 1, 1
        first = ["a, b = x[0], x[1]", "u = np.sin(TABLE * x[3])"]
        return "\n".join(lines + self.function("def f(x):", first, 3)) + "\n"


def program(seed, kind=None):
    source = Writer(seed, kind or (TAME, WILD)[seed % 2]).program()
    return source, define(source, TABLE=TABLE, State=State)


def _eagerly(g, x):
    try:
        return g(x)
    except ArithmeticError:
        return None


def _assert_close(got, expected):
    for a, b in zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]:
        np.testing.assert_allclose(a, b, 1e-7, 1e-9)


def check(seed, engine):
    """Compare an engine with eager calls. It returns the plan for the rows that do not raise."""
    f = ad.adapt(program(seed, BOXES if engine == "boxes" else None)[1])
    plain = program(seed, BOXES if engine == "boxes" else None)[1]
    points = np.random.default_rng(seed).uniform(-1, 1, (ROWS, INPUTS))
    transforms = [
        lambda f: f,
        lambda f: ad.value_and_grad(f, mode="reverse"),
        lambda f: ad.value_and_grad(f, mode="forward"),
        ad.hessian,
        lambda f: ad.value_and_grad(f, mode="reverse"),
    ]
    g = transforms[seed % 5](f)
    eager = g if seed % 5 else plain
    expected = [_eagerly(eager, x) for x in points]
    fine = np.array([y is not None for y in expected])
    expected = [y for y in expected if y is not None]
    if not expected:
        return None
    if engine == "jit":
        fast = ad.jit(g)
        for x, y in zip(points[fine][:6], expected, strict=False):
            _assert_close(fast(x), y)
        return fast.explain(points[fine][0])
    stacked = (
        tuple(map(np.array, zip(*expected, strict=True)))
        if type(expected[0]) is tuple
        else np.array(expected)
    )
    if engine == "boxes":
        return _check_boxes(ad.batch(g, device="numpy"), points, stacked)
    run = ad.batch(g, device=engine)
    _assert_close(run(points[fine]), stacked)
    if not fine.all():
        np.testing.assert_raises(ArithmeticError, run, points)
    return run.explain(points[fine])


def _check_boxes(run, points, expected):
    radii = np.geomspace(1e-9, 0.1, len(points))[:, None]
    boxes = ad.Interval(points - radii, points + radii / 3)
    got = run(boxes)
    for a, b in zip(got, expected, strict=True) if type(got) is tuple else [(got, expected)]:
        assert np.all((a + ad.Interval(-1e-9, 1e-9)).contains(b))
    return run.explain(boxes)


def main(first, last, *engines):
    warnings.simplefilter("ignore")
    tally = collections.Counter()
    for seed in range(int(first), int(last)):
        for engine in engines or ["numpy"]:
            try:
                plan = check(seed, engine)
            except Exception as error:
                print(f"seed {seed} on {engine}: {error!r:.400}", flush=True)
                continue
            if plan is not None:
                refused = plan._trace.known.choices.refused if plan._trace else {}
                tally[seed % 2, plan.engine] += 1
                tally.update((seed % 2, x[:70]) for x in set(refused.values()) if x)
    for (is_wild, what), count in sorted(tally.items()):
        print(count, (TAME, WILD)[is_wild], what)


if __name__ == "__main__":
    main(*sys.argv[1:])
