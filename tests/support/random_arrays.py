"""Random programs on arrays that are long enough for vectors, to compare `jit` with eager calls.

    python tests/support/random_arrays.py FIRST STOP

They slice, transpose, broadcast, reduce and multiply, write in place to overlapping parts, and
rotate their arrays through loops. `program(seed)` gives the source of one.
"""

import linecache
import random
import sys
import warnings

import numpy as np

import dualad as ad

_LENGTHS = 1, 2, 3, 5, 8, 9, 13, 16, 17, 24, 33, 40
_NAMES = "abc"


class _Writer:
    """The arrays `a`, `b` and `c` have one shape. `i` is the counter of the innermost loop."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = tuple(self.random.choices(_LENGTHS, k=self.random.choice([1, 2, 2, 2, 3])))
        if len(self.shape) == 1:
            self.shape = (self.shape[0] * self.random.choice([1, 7, 61, 901]),)
        self.rounds = []

    def part(self, lengths):
        """An index that picks so many elements on each axis, or a single one for None."""
        r, parts = self.random, []
        for length, n in zip(lengths, self.shape, strict=True):
            room = n - (length or 1)
            if self.rounds and r.random() < 0.5:
                i = f"i{r.randrange(len(self.rounds))} % {room + 1}"
                parts.append(i if length is None else f"{i} : {i} + {length}")
            elif length is None:
                parts.append(str(r.randrange(-n, n)))
            else:
                step = r.choice([1, 1, 1, -1] + [2] * (2 * length <= n))
                start = r.randint(0, n - abs(step) * (length - 1) - 1)
                stop = start + abs(step) * (length - 1)
                back = f"{stop}:{start - 1 if start else ''}:-1"
                parts.append(f"{start}:{stop + 1}:{step}" if step > 0 else back)
        return f"[{', '.join(parts)}]"

    def value(self, lengths, depth):
        r, shape = self.random, tuple(n for n in lengths if n is not None)
        kind = r.choice("part part part unary binary binary other".split()) if depth else "part"
        if kind == "part":
            return r.choice(_NAMES + "x") + self.part(lengths)
        inner = self.value(lengths, depth - 1)
        if kind == "unary":
            return r.choice(
                ["np.sin({})", "np.tanh({})", "(0.7 * {})", "(1 / (2 + {} ** 2))"]
            ).format(inner)
        other = self.value(lengths, depth - 1)
        if kind == "binary" or not shape:
            forms = (
                "({} + {})",
                "({} - {})",
                "({} * np.cos({}))",
                "np.where(x.flat[0] > 0.5, {}, {})",
            )
            return r.choice(forms).format(inner, other)
        axis, n = r.randrange(len(shape)), int(np.prod(shape))
        untied, every = f"np.sin(np.arange({n})).reshape({shape})", f"np.arange({shape[axis]})"
        forms = [
            f"({inner} * np.mean({other}, {axis}, keepdims=True))",
            f"({inner} + np.mean({r.choice(_NAMES)}))",
            f"({inner} - np.max({other} + {untied}, {axis}, keepdims=True))",
            f"(np.cumsum({inner}, {axis}) / {shape[axis]})",
            f"np.roll({inner}, {r.randint(-2, 2)}, {axis})",
            f"np.transpose({inner}).reshape({shape})",
            f"np.take({inner}, {every} ** 2 % {shape[axis]}, {axis})",
            f"np.take(np.concatenate([{inner}, {other}], {axis}), {every} * 2, {axis})",
        ]
        if len(shape) > 1 and n * shape[-1] < 300_000:
            forms += [f"np.tanh({inner} @ (np.swapaxes({other}, -1, -2) @ {inner}) / {n})"] * 3
        return r.choice(forms)

    def statements(self, count):
        r, lines = self.random, []
        for _ in range(count):
            name, draw = r.choice(_NAMES), r.random()
            if draw < 0.2 and len(self.rounds) < 2:
                depth = len(self.rounds)
                stop = r.choice([3, 33, 34, 67][: 4 - 2 * depth] + ["i0 % 35"] * depth)
                self.rounds.append(stop)
                body = self.statements(r.randint(1, 3))
                lines += [f"for i{depth} in range({stop}):", *(f"    {line}" for line in body)]
                self.rounds.pop()
            elif draw < 0.27:
                test = r.choice(
                    ["a.flat[-1] > 0.4", *(f"i{k} % 3 == 1" for k in range(len(self.rounds)))]
                )
                for head in f"if {test}:", "else:":
                    lines += [head, *(f"    {line}" for line in self.statements(1))]
            elif draw < 0.35:
                lines.append(r.choice(["a, b = b, a", "a, b, c = b, c, a", "c = a.copy()"]))
            elif draw < 0.45:
                lines.append(f"{name} = np.sin({self.value(self.shape, 2)})")
            else:
                lengths = [
                    r.choice([None, n, n, max(n - 1, 1), max(n - 2, 1), r.randint(1, n)])
                    for n in self.shape
                ]
                target, value = name + self.part(lengths), self.value(lengths, 2)
                forms = (
                    "{0} = np.sin({1})",
                    "{0} += 0.01 * np.sin({1})",
                    "{0} = 0.5 * {0} + 0.1 * np.sin({1})",
                )
                lines.append(
                    r.choice(
                        [*forms, "{0} = 0.25", "{0} = " + r.choice(_NAMES) + self.part(lengths)]
                    ).format(target, value)
                )
        return lines


def program(seed):
    """The source of `f`, and the shape of its argument."""
    writer = _Writer(seed)
    lines = ["a, b, c = x.copy(), np.cos(x), np.zeros_like(x)", *writer.statements(5)]
    lines.append("return np.sum(a * b + np.sin(c + x)), (a, c)")
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines), writer.shape


def check(seed, dtype=np.float64):
    """Compare the results and a derivative with the eager ones, and give the engine."""
    (source, shape), name = program(seed), f"<random arrays {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"np": np, "__name__": "random_program"}
    exec(compile(source, name, "exec"), namespace)
    f, x = namespace["f"], np.random.default_rng(seed).uniform(0.1, 0.9, shape).astype(dtype)

    def g(x):
        if seed % 4 == 3:
            return f(x)[1], ad.jvp(lambda x: f(x)[0], (x,), (np.cos(x),))
        (value, arrays), gradient = ad.value_and_grad(f, has_aux=True)(x)
        return arrays, (value, gradient)

    fast, tolerance = ad.jit(g), 1e-9 if dtype == np.float64 else 3e-3
    for point in x, x[::-1]:
        given = point.copy()
        for found, expected in zip(sum(fast(point), ()), sum(g(point), ()), strict=True):
            assert found.dtype == expected.dtype, source
            scale = 1 + np.max(np.abs(expected))
            np.testing.assert_allclose(found, expected, 0, tolerance * scale, err_msg=source)
        np.testing.assert_array_equal(point, given)
    return fast.explain(x).engine


if __name__ == "__main__":
    warnings.simplefilter("error")
    for number in range(*map(int, sys.argv[1:3])):
        try:
            print(number, check(number), flush=True)
        except Exception as error:
            print(number, "FAILED", str(error)[:1500], flush=True)
