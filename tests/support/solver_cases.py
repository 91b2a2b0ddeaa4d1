"""Calls of SciPy's solvers that have a closed form, smooth ones and ones with switches."""

import mpmath as mp
import numpy as np
import sympy as sp

import dualad as ad
from dualad.scipy import integrate, optimize, stats

a, b = sp.symbols("a b", positive=True)
POINT = np.array([0.8, 1.7])
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def decay(t, y, k):
    rate = np.zeros_like(y)
    rate[0] = -k * y[0]
    return rate


def ivp(fun, span, y0, **options):
    return integrate.solve_ivp(fun, span, y0, **{"method": "DOP853", **TIGHT, **options})


def landing(x):
    def ground(t, y):
        return y[0]

    ground.terminal = True
    found = ivp(lambda t, y: [y[1], -x[0]], (0, 9), [x[1], 0], events=ground)
    return found.t_events[0][0] * found.y_events[0][0, 1] ** 3 + found.t[-1] + found.y[1, -1]


_FALL = sp.sqrt(2 * b / a)
_DECAY = b * sp.exp(-1.5 * a)
PROBLEMS = {
    "brentq": (lambda x: optimize.brentq(lambda z: x[1] * z**3 - x[0], 0, x[1]), sp.cbrt(a / b)),
    "args": (
        lambda x: optimize.bisect(lambda z, p: np.exp(z) - p, -5, 5, (x[0] * x[1],)),
        sp.log(a * b),
    ),
    "report": (
        lambda x: optimize.ridder(lambda z: z * z - x[0], 0, 2, full_output=True)[1].root,
        sp.sqrt(a),
    ),
    "nested": (
        lambda x: optimize.brenth(
            lambda z: optimize.brentq(lambda w: w * w - z, 0, 9) - x[0], 0.1, 2
        ),
        a**2,
    ),
    "newton": (
        lambda x: optimize.newton(lambda z: z * z - x, x, lambda z: 2 * z, tol=1e-14).sum(),
        sp.sqrt(a) + sp.sqrt(b),
    ),
    "fsolve": (
        lambda x: optimize.fsolve(
            lambda z: [z[0] * z[1] - x[0], z[0] / z[1] - x[1]], [1, 1], xtol=1e-12
        )[0],
        sp.sqrt(a * b),
    ),
    "root": (
        lambda x: optimize.root(
            lambda z, p: (z**2 - p, np.diag(2 * z)), [1, 1], (x,), jac=True, tol=1e-12
        ).x[1],
        sp.sqrt(b),
    ),
    "quad": (
        lambda x: integrate.quad(lambda t: np.exp(-x[0] * t * t), 0, np.inf)[0] * x[1],
        b * sp.sqrt(sp.pi / a) / 2,
    ),
    "limits": (
        lambda x: integrate.quad(lambda t, k: np.sin(k * t), x[0], x[0] * x[1], args=x[1])[0],
        (sp.cos(a * b) - sp.cos(a * b * b)) / b,
    ),
    "zero integrand": (
        lambda x: integrate.quad(lambda t: (x[0] - 0.8) * np.cos(60 * t), 0, 1)[0],
        (a - 0.8) * sp.sin(60) / 60,
    ),
    "weight": (
        lambda x: integrate.quad(
            lambda t: np.exp(-x[0] * t), 0, np.inf, weight="cos", wvar=2.0, epsabs=1e-11
        )[0],
        a / (a * a + 4),
    ),
    "double": (
        lambda x: integrate.quad(
            lambda s: integrate.quad(lambda t: x[0] ** 2 * t, 0, s * x[1])[0], 0, 1
        )[0],
        a * a * b * b / 6,
    ),
    "complex": (
        lambda x: integrate.quad(lambda t: np.exp(1j * x[0] * t), 0, 1, complex_func=True)[0].imag,
        (1 - sp.cos(a)) / a,
    ),
    "odeint": (
        lambda x: integrate.odeint(lambda y, t: -x[0] * y, x[1], [0, 1, 1.5], **TIGHT)[-1, 0],
        _DECAY,
    ),
    "Dfun": (
        lambda x: integrate.odeint(
            decay,
            [x[1]],
            [0, 1.5],
            (x[0],),
            lambda t, y, k: [[-k]],
            tfirst=True,
            rtol=[1e-11],
            atol=[1e-12],
        )[1, 0],
        _DECAY,
    ),
    "times": (
        lambda x: integrate.odeint(lambda y, t: t * y * x[0], 1, x, **TIGHT)[1, 0],
        sp.exp(a * (b * b - a * a) / 2),
    ),
    "solve_ivp": (lambda x: ivp(decay, (0, 1.5), x[1:], args=(x[0],)).y[0, -1], _DECAY),
    "span": (
        lambda x: ivp(lambda t, y: t * y, x, [1]).y[0, [0, -1]].sum(),
        1 + sp.exp((b * b - a * a) / 2),
    ),
    "t_eval": (
        lambda x: ivp(lambda t, y: -y * x[0], (0, 2), [1], t_eval=x, vectorized=True).y.sum(),
        sp.exp(-a * a) + sp.exp(-a * b),
    ),
    "dense": (
        lambda x: ivp(lambda t, y: -y * x[0], (0, 2), [1], dense_output=True).sol(x[1])[0],
        sp.exp(-a * b),
    ),
    "read late": (
        lambda x: ivp(
            lambda t, y: [1.0] if t < 1 else (t - 1) ** 9 * x[:1] ** 2 + 1, (0, 2), [0]
        ).y[0, -1],
        2 + a * a / 10,
    ),
    "event": (landing, _FALL * (-a * _FALL) ** 3 + _FALL - a * _FALL),
}


P = 0.7
USUAL = {"rtol": 1e-5, "atol": 1e-6}
TABLE = np.array([1.0, 0.0, 2.0])


def area(integrand, a=0, b=2, **options):
    return lambda p: integrate.quad(integrand, a, b, (p,), **options)[0]


def end(rate, y0=0.0, span=(0, 2), **options):
    def f(p):
        found = integrate.solve_ivp(rate, span, np.atleast_1d(y0), args=(p,), **USUAL | options)
        return found.y[0, -1]

    return f


def _ramp(p):
    return (2 - p) ** 2 / 2


def logarithm(p):
    return p * mp.log(p) + (2 - p) * mp.log(2 - p)


#: These have no switch that the first derivative must count.
KINKS = "maximum", "max", "sort", "clip", "interp", "root of a square", "cusp", "in a root"
#: An integrand, and its integral from 0 to 2 up to a constant
INTEGRANDS = {
    "if": (lambda t, p: t * p if t < p**2 else 0.0, lambda p: p**5 / 2),
    "copysign": (lambda t, p: np.copysign(1.0, p - t), lambda p: 2 * p),
    "over abs": (lambda t, p: (p - t) / abs(p - t), lambda p: 2 * p),
    "over root": (lambda t, p: (p - t) / np.sqrt((p - t) ** 2), lambda p: 2 * p),
    "over norm": (lambda t, p: (p - t) / np.linalg.norm(np.stack([p - t, 0.0])), lambda p: 2 * p),
    "argmin": (lambda t, p: 1.0 - np.argmin(abs(np.stack([p, 1.5]) - t)), lambda p: p / 2),
    "argsort": (lambda t, p: TABLE[np.argsort(np.stack([t, p]))[0]], lambda p: p),
    "arctan2": (
        lambda t, p: np.arctan2(t - p, -1.0),
        lambda p: -2 * mp.pi * p - mp.quad(mp.atan, [-p, 2 - p]),
    ),
    "pole": (
        lambda t, p: np.arctan(1 / (t - p)),
        lambda p: -mp.pi * p - mp.quad(mp.atan, [-p, 2 - p]),
    ),
    "floor": (lambda t, p: np.floor(3 * t * p), lambda p: -10 / (3 * p)),
    "round": (lambda t, p: round(t * p), lambda p: -0.5 / p),
    "fmod": (lambda t, p: np.fmod(t, p), lambda p: p * p + (2 - 2 * p) ** 2 / 2),
    "tax": (lambda t, p: min(t, p) + 3 * max(0, t - p) + (t > 2 * p), lambda p: p * p - 6 * p),
    "remainder": (lambda t, p: t % p, lambda p: p * p + (2 - 2 * p) ** 2 / 2),
    "digitize": (lambda t, p: TABLE[np.digitize(t, np.stack([p, 2 * p]))], lambda p: -3 * p),
    "step in interp": (
        lambda t, p: np.interp(t, np.stack([0, p, p, 2]), [t, t, 0, 0]),
        lambda p: p * p / 2,
    ),
    "uniform": (lambda t, p: t * stats.uniform.pdf(t, 0.1, p), lambda p: p / 2),
    "narrow": (lambda t, p: 1e4 * (p < t < p + 1e-4 * p) * t, lambda p: p * p * 1.00005),
    "near an end": (lambda t, p: 1e4 * (t < 1e-4 * p * p), lambda p: p * p),
    "on a node": (lambda t, p: np.sign(t - p / P), lambda p: -2 * p / P),
    "maximum": (lambda t, p: np.maximum(t - p, 0), _ramp),
    "max": (lambda t, p: np.max(np.stack([t - p, 0.0, -1.0])), _ramp),
    "sort": (lambda t, p: np.sort(np.stack([t - p, 0.0]))[1], _ramp),
    "clip": (lambda t, p: np.clip(t - p, 0, 9), _ramp),
    "interp": (lambda t, p: np.interp(t - p, [-2, 0, 2], [0, 0, 2]), _ramp),
    "root of a square": (lambda t, p: (t - p + np.sqrt((t - p) ** 2)) / 2, _ramp),
    "force of a kink": (lambda t, p: ad.grad(lambda x: abs(x - p))(t), lambda p: -2 * p),
    "logarithm": (lambda t, p: np.log(abs(t - p)), logarithm),
    "cusp": (lambda t, p: abs(t - p) ** 0.5, lambda p: (p**1.5 + (2 - p) ** 1.5) / 1.5),
    "one side": (lambda t, p: (p - t) ** -0.5 if t < p else 0.0, lambda p: 2 * p**0.5),
    "fixed": (lambda t, p: p * p * (t < ad.stop_gradient(p)), lambda p: P * p * p),
    "in a root": (lambda t, p: optimize.brentq(lambda z: z - max(t - p, 0), -1, 2), _ramp),
}


def _dose(t, y, p):
    return 3.0 * (p <= t < 2 * p) - y


def _dosed(p):
    return 3 * (mp.exp(2 * p - 2) - mp.exp(p - 2))


def _schedule(t, y, p):
    return [TABLE[np.searchsorted(np.stack([p, p * p + 1]), t)]]


#: The last state of a solve, and what it is up to a constant
SOLVES = {
    "dose": (end(_dose), _dosed),
    **{m: (end(_dose, method=m), _dosed) for m in ("Radau", "BDF", "LSODA")},
    "odeint": (
        lambda p: integrate.odeint(_dose, 0.0, [0, P, P, 1, 2], (p,), tfirst=True)[-1, 0],
        _dosed,
    ),
    "backward": (end(lambda t, y, p: [t * (t < p)], span=(2, 0)), lambda p: -p * p / 2),
    "schedule": (end(_schedule), lambda p: p - 2 * p * p),
    "days": (end(ad.adapt(lambda t, y, p: [TABLE[int(t / p)]])), lambda p: -3 * p),
    "tariff": (
        end(lambda t, y, p: -y * np.select([t < p, t < 2 * p], [1.0, 3.0], 0.5), 1.0),
        lambda p: mp.exp(-3 * p - 1),
    ),
    "period": (end(lambda t, y, p: [t % p < 0.2]), lambda p: 0 * p),
    "duty": (end(lambda t, y, p: [t * (t % 1 < p)]), lambda p: p * p + p),
    "threshold": (end(lambda t, y, p: y if y < 1 + p else 1.0, 1.0), lambda p: p - mp.log(1 + p)),
    "saturation": (end(lambda t, y, p: np.where(y < p * p, 1 + p, 0.0)), lambda p: p * p),
    "drained": (end(lambda t, y, p: -p * np.sqrt(np.maximum(y, 0)), 0.1), lambda p: 0 * p),
    "ramp": (end(lambda t, y, p: [np.maximum(t - p, 0)]), _ramp),
    "valley": (
        end(lambda t, y, p: [y[1], -ad.grad(lambda x: p * abs(x))(y[0])], [0.5, 0.0]),
        lambda p: -mp.sqrt(p) * (2 - p**-0.5) + p / 2 * (2 - p**-0.5) ** 2,
    ),
    "at the end": (
        lambda p: end(lambda t, y, p: [t * (t < p)], span=(0, p))(p),
        lambda p: p * p / 2,
    ),
    "at the start": (
        lambda p: end(lambda t, y, p: [t * (t > p)], span=(p, 2))(p),
        lambda p: -p * p / 2,
    ),
}
