"""A seeded generator of random programs, and the comparison of every engine with plain NumPy.

Values are compared with NumPy's and Jacobians with the complex step. So each program also runs on
complex numbers, with `R` for the real part wherever it decides something. To run many seeds:

    python tests/support/random_programs.py FIRST LAST [numpy jit intel pocl ...]
"""

import random
import re
import sys
import warnings

import numpy as np

import dualad as ad

INPUTS, ROWS = 4, 19
#: The length of the arrays that kernels keep in memory, and update in place
LONG = 40
UNARY = """np.sin({0}) np.cos({0}) np.tanh({0}) np.exp(np.sin({0})) np.log(1.5+{0}**2) -{0} +{0}
    np.sqrt(1+{0}*{0}) np.arctan({0}/(1+{0}*{0})) ABS({0}) {0}**2 {0}**3/9 1/(2+{0}**2) {0}*0 {0}**0
    (1+{0}**2)**-1.5 2.0**np.cos({0}) np.expm1(np.tanh({0})) CLIP({0},-0.41,0.83) MOD({0},0.7713)
    np.square({0}) {0}**1 ({0}-FLOOR({0}+0.123)) np.sinh(np.cos({0}))""".split()
BINARY = """({0}+{1}) ({0}-{1}) ({0}*{1}) ({0}*{1}) ({0}/(1.5+{1}**2)) MAX({0},{1}+0.0137)
    MIN({0},{1}-0.0171) np.where(R({0})>0.213,{0},{1}) (1.2+{0}**2)**np.sin({1})
    ({0}*(R({1})>0.117)) np.where((R({0})>0.11)&np.logical_not(R({1})>0.53),{1},0.5)""".split()
INTEGER_TYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
INTEGER_UNARY = """({0}//3) ({0}%5) ({0}*{0}) abs({0}) (-{0}) (~{0}) ({0}**3) ({0}<<5)
({0}>>1) ({0}&6)
    ({0}*101+77) np.sign({0}) np.clip({0},1,90) ({0}^({0}>>2)) ({0}|8) np.square({0}) (7//{0})
    (100%{0}) np.round({0}) (3**({0}%50))""".split()
INTEGER_BINARY = """({0}+{1}) ({0}-{1}) ({0}*{1}) ({0}//{1}) ({0}%{1}) ({0}&{1}) ({0}|{1}) ({0}^{1})
    np.maximum({0},{1}) np.minimum({0},{1}) np.where({0}<{1},{0},{1}) np.fmod({0},{1})
    ({0}<<({1}%70)) ({0}>>({1}%70)) ({0}*({0}>={1}))""".split()


def _fori(start, stop, body, state):
    state = state.copy() if isinstance(state, np.ndarray) else state
    for i in range(start, stop):
        state = body(i, state)
    return state


def _while(cond, body, state):
    state = tuple(x.copy() if isinstance(x, np.ndarray) else x for x in state)
    while cond(state):
        state = body(state)
    return state


OURS = {
    "R": lambda x: x,
    "ABS": np.abs,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "CLIP": np.clip,
    "MOD": np.mod,
    "FLOOR": np.floor,
    "AMAX": np.max,
    "SORT": np.sort,
    "FORI": ad.fori_loop,
    "WHILE": ad.while_loop,
    "MAP": lambda f, x: ad.batch(f, device="numpy")(x),
}
PLAIN = OURS | {"FORI": _fori, "WHILE": _while, "MAP": lambda f, x: np.stack([f(y) for y in x])}
COMPLEX = PLAIN | {
    "R": np.real,
    "ABS": lambda x: x * np.sign(np.real(x)),
    "MAX": lambda a, b: np.where(np.real(a) > np.real(b), a, b)[()],
    "MIN": lambda a, b: np.where(np.real(a) < np.real(b), a, b)[()],
    "CLIP": lambda x, a, b: np.where(np.real(x) < a, a, np.where(np.real(x) > b, b, x))[()],
    "MOD": lambda x, m: x - m * np.floor(np.real(x) / m),
    "FLOOR": lambda x: np.floor(np.real(x)),
}


class Writer:
    """Writes a program statement by statement, and runs it on NumPy to learn the shapes.

    The real arrays are `v0`, `v1` and so on. Each `n0`, `n1`, ... is an integer.
    """

    def __init__(self, seed):
        self.random, self.lines, self.forks = random.Random(seed), [], 0
        self.names, self.integers, self.values = [], [], {}
        self.add("v = x * 1.0")

    def add(self, text):
        name, integer = f"v{len(self.names)}", f"n{len(self.integers)}"
        lines = [*self.lines, re.sub(r"\bn\b", integer, re.sub(r"\bv\b", name, text))]
        values = dict(PLAIN, np=np, x=np.array([0.3, -0.7, 1.1, 0.6]))
        try:
            exec("\n".join(lines), values)
        except (ValueError, IndexError, TypeError, AttributeError, OverflowError):
            return
        if name in values and not (0 < np.size(values[name]) <= 14 and np.ndim(values[name]) <= 3):
            return
        self.lines, self.values = lines, values
        self.names += [name] * (name in values)
        self.integers += [integer] * (integer in values)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def shape(self, name):
        return np.shape(self.values[name])

    def name(self, least_axes=0):
        names = [name for name in self.names if len(self.shape(name)) >= least_axes]
        return self.one_of(*(names[-4:] if self.random.random() < 0.5 else names))

    def element(self):
        name = self.name()
        index = [self.random.randrange(length) for length in self.shape(name)]
        return f"{name}{index or ''}"

    def index(self, shape, fancy=False):
        parts = []
        for length in shape[: self.random.randint(1, len(shape))]:
            k = self.random.random()
            if fancy and k < 0.5:
                count, fancy = self.one_of(2, 3), False
                parts.append(str([self.random.randrange(-length, length) for _ in range(count)]))
            elif k < 0.6:
                parts.append(self.one_of(":", "::-1", "1:", ":-1", "::2", "-2:", "1::-1"))
            else:
                parts.append(str(self.random.randrange(-length, length)))
        return ", ".join(parts)

    def expression(self, depth=2, leaf=None):
        if depth == 0 or self.random.random() < 0.15:
            return (leaf or self.one_of(self.name, self.name, self.element))()
        first = self.expression(depth - 1, leaf)
        if self.random.random() < 0.45:
            return f"({self.one_of(*UNARY).format(first)})"
        constant = self.one_of("0.5", "2", "(-1.25)")
        second = self.expression(depth - 1, leaf) if self.random.random() < 0.8 else constant
        return self.one_of(*BINARY).format(first, second)

    def scalar(self):
        return self.expression(1, self.element)

    def whole(self):
        """A small integer scalar that depends on the point."""
        k = f"FLOOR(2.9*np.sin({self.element()})+0.0123).astype(int)"
        return self.one_of(
            *(k, f"({k}//2)", f"({k}%3)", f"({k}*{k}-1)", f"abs({k})", f"(-{k}//3)", f"({k}%-2)"),
            f"np.sum(R({self.name(1)})>0.217)",
            f"np.argmax(R({self.name(1)}.ravel()[:2])+np.array([0,.0173]))",
            f"(R({self.element()})>0.31).astype(int)",
            f"(R(np.sin({self.element()}))*3.7).astype(int)",
        )

    def integer(self, dtype, depth=2):
        """An integer expression of the type `dtype`, which may well wrap."""
        if depth == 0:
            source = self.one_of(self.name(), self.element())
            scaled = f"FLOOR(np.sin({source})*{self.one_of(3.1, 110.3)}+0.0123).astype(int)"
            start = self.one_of(scaled, f"({scaled}*1234567890123456789)", *self.integers[-2:])
            return f"{start}.astype(np.{dtype})"
        if self.random.random() < 0.45:
            return self.one_of(*INTEGER_UNARY).format(self.integer(dtype, depth - 1))
        other = dtype if "64" in dtype else self.one_of(dtype, dtype, *INTEGER_TYPES[:-1])
        operands = self.integer(dtype, depth - 1), self.integer(other, depth - 1)
        return self.one_of(*INTEGER_BINARY).format(*operands)

    def operator(self):
        return self.one_of("=", "=", "+=", "-=", "*=")

    def arithmetic(self):
        return f"v = {self.expression()} * 1.0"

    def view(self):
        a = self.name(1)
        shape = self.shape(a)
        return "v = " + self.one_of(
            *(f"{a}[{self.index(shape, fancy)}]" for fancy in (False, False, True)),
            *(a, f"{a}.T", f"{a}[None]", f"{a}[..., None]", f"np.flip({a}, -1)", f"{a}.flatten()"),
            *(f"{a}.copy().reshape(2, -1)", f"np.swapaxes({a}, 0, -1)", f"np.split({a}, [1])[1]"),
            *("v0.reshape(2, 2)", "v0.ravel()"),
        )

    def write(self):
        a, b, operator = self.name(1), self.name(1), self.operator()
        part = f"{b}[{self.index(self.shape(b))}]"
        source = self.one_of(self.expression(1), self.scalar(), part, "0.25", f"{a}[::-1]")
        index = self.index(self.shape(a), self.random.random() < 0.3)
        # NumPy does not say what an overlap through index arrays gives.
        return f"{a}[{index}] {operator} {source}" + " * 1.0" * ("[" in index)

    def in_place(self):
        a, b = self.name(1), self.name(1)
        return self.one_of(
            f"{a} += {self.expression(1)}",
            f"np.multiply({a}, {self.expression(1)}, out={a})",
            f"np.add.at({a}, [0, 0, -1], {self.scalar()})",
            f"{a}[R({a}) > 0.313] {self.operator()} {self.scalar()}",
            f"np.sin({b}, out={a}, where=R({a}) > 0.21)",
            f"np.copyto({a}, {self.expression(1)}, where=R({a}) < 0.41)",
            f"{a}[0], {a}[-1] = {a}[-1], {a}[0]",
            f"np.fill_diagonal({a}, {self.scalar()})",
            f"np.cumsum({a}, axis=-1, out={a})",
        )

    def reduction(self):
        a = self.name(1)
        axis = self.random.randrange(-len(self.shape(a)), len(self.shape(a)))
        name = self.one_of(*"np.sum np.mean np.prod AMAX np.cumsum np.cumprod SORT np.diff".split())
        untied = f"({a} + 0.0113 * np.arange({a}.size).reshape({a}.shape))"
        return f"v = {name}({untied if name in ('AMAX', 'SORT') else a}, axis={axis})"

    def composite(self):
        a, b, n = self.name(1), self.name(1), self.one_of(2, 3)
        matrix = f"(np.tanh(np.resize({a}, ({n}, {n}))) + 4 * np.eye({n}, dtype=v0.dtype))"
        return "v = " + self.one_of(
            *(f"np.concatenate([{a}, {b}], -1)", f"np.stack([{self.scalar()}, {self.scalar()}])"),
            *(f"np.roll({a}, 2)", f"np.outer({a}, {b})", f"{a} @ {b}", f"{a} @ {a}.T"),
            *(
                f"np.pad({a}, 1, 'wrap')",
                f"np.tile({a}, 2)",
                f"np.zeros_like({a})",
                f"np.tril({a})",
            ),
            *(f"np.einsum('...i,...i->...', {a}, {a})", f"np.convolve({a}, {b})", f"np.trace({a})"),
            *(f"np.polyval({a}, np.tanh({b}))", f"np.sum({a}, where=R({a}) > 0.119)"),
            *(f"np.linalg.solve({matrix}, np.resize({b}, {n}))", f"np.linalg.inv({matrix})"),
            f"np.linalg.det({matrix}) / 16",
            f"MAP(lambda y: np.sin(y * {self.element()}), {a})",
            f"MAP(lambda y: FORI(0, 2, lambda i, s: np.cos(s + i * y), y), np.resize({a}, 9))",
        )

    def integers_alone(self):
        dtype = self.one_of(*INTEGER_TYPES)
        k, operands = self.integer(dtype), f"np.atleast_1d({self.integer(dtype, 1)})"
        reduction = self.one_of(*"sum prod max min cumsum sort cumprod argmax".split())
        return self.one_of(
            *[f"n = {k}"] * 3,
            f"n = np.{reduction}({operands})",
            f"n = {operands}.ravel() @ {operands}.ravel()",
            f"n = FORI(0, 5, lambda i, k: k * 113 + i, {k})",
            f"n = np.concatenate([{operands}.ravel()] * 2)\nn[{self.whole()} % 2] += 100",
            f"v = {self.name()} * np.sum({k} % 7)",
            f"v = {self.element()} + np.sum({k} % 4).astype(np.float32) / 4",
            f"v = {self.element()} * "
            "FORI(0, 4, lambda i, k: (k * 1103515245 + i) % 2**31, 7) / 2**31",
        )

    def traced_index(self):
        a, k, j = self.name(1), self.whole(), self.whole()
        shape, operator = self.shape(a), self.operator()
        long = f"w = np.sin(np.resize({a}, {LONG}) + np.arange({LONG}))"
        return self.one_of(
            *(f"v = {a} * {k}", f"v = {a}[{k} % {shape[0]}]", f"v = {a}[..., {k} % {shape[-1]}]"),
            f"{a}[{k} % {shape[0]}] {operator} {self.scalar()}",
            f"{a}[..., {k} % {shape[-1]} - {shape[-1]}] {operator} {self.scalar()}",
            f"{a}[{k} % {shape[0]}][::-1][0] {operator} {self.scalar()}",
            f"v = (1.5 + np.sin({a})) ** {k}",
            f"v = np.array([0.5, -1.0, 2.0])[{k} % 3] * {a}",
            f"{long}\nw[{k}] {operator} w[{j} * 3]\nv = w[{k} + np.arange(3)] + np.sum(w * w)",
            f"{long}\nw[np.stack([{k}, {j}, {k}])] = w[5:8] * 2\nv = w[::13] + np.mean(w)",
            f"{long}\nrow = w.reshape(5, 8)[{k} % 5]\n"
            "w *= 0.9\nrow[1:] += row[0]\nv = w[::4] * row[2]",
        )

    def branch(self):
        self.forks += 1
        a, b, x, y = self.name(1), self.name(1), self.scalar(), self.scalar()
        write = f"{a}[{self.index(self.shape(a))}] {self.operator()} {y}"
        return self.one_of(
            f"if R({x}) > 0.231:\n    {write}\nelse:\n    {b} *= 0.5",
            f"v = {x} if R({y}) < 0.37 or R({self.scalar()}) > 1.1 else {y}",
            f"v = np.sin({x}) * 3\nwhile abs(R(v)) > 0.613:\n    v = v * 0.4 + 0.1 * np.cos({y})",
            f"if R({x}) > 0.177:\n    v = {a}\nelse:\n    v = {a}.copy()",
            f"v = FORI(0, 60, lambda i, s: np.cos(s + {y}) / 2, {x}) if R({x}) > 0.2 else {y}",
        )

    def loop(self):
        a, x, operator = self.name(1), self.scalar(), self.operator()
        step = f"np.sin(s + {self.expression(2, lambda: self.one_of('s', 's', self.element()))})"
        body = "def body(i, s):\n    "
        return self.one_of(
            f"v = FORI({self.one_of(-1, 0, 2)}, 4, lambda i, s: {step} + 0.1 * i, {a}) * 1.0",
            f"{body}s[i] {operator} np.sin(s[i - 1] * {x})\n    return s\n"
            f"v = FORI(0, len({a}), body, {a})",
            f"v = FORI(0, {self.whole()}, lambda i, s: {step}, {x})",
            f"v = FORI(0, 3, lambda i, t: (t[1], np.sin(t[0]) + t[1] * "
            f"{a}.ravel()[i % 2]), ({x}, 1))[0]",
            f"v = FORI(0, 2, lambda j, u: "
            f"FORI(0, 3, lambda i, s: {step} * u + 0.1 * i * j, u), {x})",
            f"{body}if R(s) > 0.313:\n        return {step} - 0.5\n"
            f"    return s + 0.3\nv = FORI(0, 4, body, {x})",
            f"v = WHILE(lambda t: R(t[0]) < 2.013, lambda t: (t[0] + 0.7 + 0.3 * np.sin({x}), "
            f"(lambda s: {step})(t[1])), (np.sin({x}), {a}))[{self.one_of(0, 1)}] * 1.0",
        )

    def long_loop(self):
        """A loop over a state that is too long for registers."""
        k, x, y = self.whole(), self.element(), self.element()
        statements = [
            f"u[i] {self.operator()} np.sin(u[i - 1] * {x})",
            f"u[(i * 3 + {k}) % {LONG}] {self.operator()} np.cos(u[i] + {y})",
            f"if R(u[i]) > 0.113:\n        u[i + 1] = {y} * u[0]",
            "u[i], u[-i] = u[-i], u[i]",
            f"u.reshape(2, -1)[i % 2] = np.sin(u.reshape(2, -1)[({k} + i) % 2] + {x})",
            "u[1:] = np.sin(u[:-1] + u[1:])",
            "u[i] = np.mean(u * w)",
            "u, w = w, u",
            "w = np.cos(w + u[i])",
            "old = u * 0.5\n    u[i] = 0.25\n    w = np.tanh(old + w[i])",
            f"u = FORI(0, 2, lambda j, s: s + w[i + j] * {x} / 9, u)",
        ]
        body = "\n    ".join(self.random.sample(statements, self.random.randint(1, 3)))
        start = f"np.sin(np.resize({self.name(1)}, {LONG}) + np.arange({LONG}))"
        header = f"def body(state):\n    i, u, w = state\n    {body}\n    return i + 1, u, w\n"
        loop = self.one_of(
            f"FORI(0, 5, lambda i, s: body((i, *s))[1:], ({start}, {start} / 2))",
            f"WHILE(lambda s: s[0] < 3 + {k} % 3, body, (0, {start}, {start} / 2))[1:]",
        )
        return f"{header}u, w = {loop}\nv = u[:6] + w[1::7] + np.mean(u * w)"

    def statement(self):
        kinds = [self.arithmetic, self.view, self.write, self.loop, self.traced_index] * 2
        kinds += [self.in_place, self.reduction, self.composite, self.long_loop]
        kinds += [self.integers_alone] * 3 + [self.branch] * (2 if self.forks < 3 else 0)
        return self.one_of(*kinds)()


@np.errstate(all="ignore")
def source_of(seed):
    """A function that returns all its real numbers in one vector, and then its integers."""
    writer = Writer(seed)
    length = writer.random.randint(3, 9)
    while len(writer.lines) < length:
        writer.add(writer.statement())
    reals = ", ".join(f"np.ravel({name})" for name in writer.names)
    result = f"return np.concatenate([{reals}]), ({''.join(f'{n}, ' for n in writer.integers)})"
    lines = "\n".join([*writer.lines, result]).split("\n")
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


def _function(source, names):
    namespace = dict(names, np=np, __name__="generated")
    exec(source, namespace)
    return namespace["f"]


class Case:
    """The program of one seed, with what NumPy gives for it at some points."""

    @np.errstate(all="ignore")
    def __init__(self, seed):
        self.source = source_of(seed)
        self.function, plain, complexes = (
            _function(self.source, x) for x in (OURS, PLAIN, COMPLEX)
        )
        self.mode = ("forward", "reverse")[seed % 2]
        points = np.random.default_rng(seed).uniform(-1.5, 1.5, (ROWS, INPUTS))
        self.points = points.astype(np.float32).astype(float)
        self.is_valid = True
        try:
            values, integers = zip(*map(plain, self.points), strict=True)
            steps = [
                [complexes(x + 1e-40j * d)[0].imag for d in np.eye(INPUTS)] for x in self.points
            ]
            self.values, self.jacobians = np.array(values), np.swapaxes(steps, 1, 2) * 1e40
            self.integers = [np.array(column) for column in zip(*integers, strict=True)]
        except (TypeError, ValueError, IndexError, OverflowError):
            self.is_valid = False  # NumPy itself refuses it on some path

    def everything(self, x):
        """The values and integers, and the Jacobian or, in reverse mode, a sum of its rows."""
        weights = np.cos(np.arange(self.values.shape[1]))
        if self.mode == "forward":
            return *self.function(x), ad.jacobian(lambda x: self.function(x)[0], mode="forward")(x)
        return *self.function(x), ad.grad(lambda x: weights @ self.function(x)[0], mode="reverse")(
            x
        )

    def check(self, values, integers, slopes, tolerance=1e-8, share=1.0):
        """The results are those of the first rows. In float32, a few may take another branch."""
        rows, weights = len(values), np.cos(np.arange(self.values.shape[1]))
        wanted = self.jacobians if self.mode == "forward" else weights @ self.jacobians
        for got, expected in ((values, self.values[:rows]), (slopes, wanted[:rows])):
            assert got.shape == expected.shape
            is_close = np.abs(got - expected) <= tolerance * (1 + np.abs(expected).max())
            assert is_close.mean() >= share, f"differs by {np.abs(got - expected).max():.3g}"
        for got, expected in zip(integers, self.integers, strict=True):
            assert got.dtype == expected.dtype
            assert np.mean(got == expected[:rows]) >= share, f"{got} is not {expected}"

    @np.errstate(all="ignore")
    def check_batch(self, batch, single=False):
        """It returns the engine that ran, which is Python only if the paths were too many."""
        run, points = batch(self.everything), self.points.astype(np.float32 if single else float)
        with warnings.catch_warnings(action="ignore"):
            self.check(*run(given := points.copy()), *((2e-3, 0.85) if single else ()))
            plan = run.explain(given)
        np.testing.assert_array_equal(given, points)
        assert plan.engine != "python" or "too many paths" in plan.reason, plan.reason
        return plan.engine

    @np.errstate(all="ignore")
    def check_jit(self, rows=3):
        run = ad.jit(self.everything)
        values, integers, slopes = zip(*map(run, self.points[:rows]), strict=True)
        self.check(
            np.array(values), list(map(np.array, zip(*integers, strict=True))), np.array(slopes)
        )


def main(first, last, *engines):
    failures = 0
    for seed in range(int(first), int(last)):
        case = Case(seed)
        for engine in (engines or ("numpy", "jit")) if case.is_valid else ():
            try:
                if engine == "jit":
                    case.check_jit()
                else:
                    case.check_batch(lambda f: ad.batch(f, device=engine), seed % 7 == 0)  # noqa: B023
            except Exception as error:
                failures += 1
                print(
                    f"seed {seed}, {engine}: {type(error).__name__}: {str(error)[:300]}", flush=True
                )
    print(f"{failures} failures in the seeds from {first} to {last}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
