"""For each function of `scipy.special`: its meaning in mpmath, and points to test it at."""

import mpmath as mp
import scipy.special as sp


def _p(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def _q(a, x):
    return mp.gammainc(a, x, regularized=True)


def _i(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def _t(df, t):
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.sqrt(df) / mp.beta(
        df / 2, 0.5
    )


def _inverse(function, ours):
    def inverse(*args):
        guess = ours(*map(float, args))
        return mp.findroot(
            lambda x: function(*args[:-1], x) - args[-1], (guess, guess * (1 + 1e-9))
        )

    return inverse


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


ORDERS = [(1.5, 2.3), (0.0, 0.7), (2.0, 11.0), (-0.4, 0.02), (30.2, 21.0)]
#: name: (its meaning, points)
CASES = {
    "gamma": (mp.gamma, [0.3, 4.5, -2.4, 150.0]),
    "gammaln": (lambda x: mp.loggamma(x).real, [1e-30, 4.5, -2.4, 1e40]),
    "loggamma": (mp.loggamma, [0.3, 1e9]),
    "rgamma": (mp.rgamma, [0.0, -3.0, -2.4, 0.7, 20.0]),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), [-0.5]),
    "psi": (mp.digamma, [0.3, -2.4, 1e12]),
    "beta": (mp.beta, [(2.5, 1.5), (0.01, 30.0), (-0.5, 2.2)]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [(2.5, 1.5), (1e10, 0.5), (300.0, 2.9)]),
    "poch": (mp.rf, [(2.5, 1.5), (1e8, 2.0)]),
    "binom": (mp.binomial, [(7.5, 2.2), (1e6, 3.0)]),
    "gammainc": (_p, [(2.5, 1.5), (3.0, 9.0), (0.01, 1.2), (40.0, 0.5), (2000.0, 1990.0)]),
    "gammaincc": (_q, [(1.0, 0.3), (2.0, 300.0)]),
    "betainc": (_i, [(2.5, 1.5, 0.25), (2.0, 3.0, 0.9), (0.1, 40.0, 1e-9), (300.0, 200.0, 0.61)]),
    "betaincc": (lambda a, b, x: _i(b, a, 1 - x), [(2.5, 30.0, 0.95)]),
    "stdtr": (_t, [(4.5, -1.2), (2.0, 30.0), (3.0, 0.0), (200.0, 1e-9), (1.0, -1e4)]),
    "gammaincinv": (_inverse(_p, sp.gammaincinv), [(2.5, 0.3)]),
    "gammainccinv": (_inverse(_q, sp.gammainccinv), [(2.5, 1e-9)]),
    "betaincinv": (_inverse(_i, sp.betaincinv), [(2.5, 1.5, 0.3)]),
    "betainccinv": (_inverse(lambda *v: 1 - _i(*v), sp.betainccinv), [(2.5, 1.5, 0.3)]),
    "stdtrit": (_inverse(_t, sp.stdtrit), [(4.5, 0.9)]),
    "chdtr": (lambda v, x: _p(v / 2, x / 2), [(3.0, 2.2)]),
    "chdtrc": (lambda v, x: _q(v / 2, x / 2), [(3.0, 2.2)]),
    "chdtri": (_inverse(lambda v, x: _q(v / 2, x / 2), sp.chdtri), [(3.0, 0.2)]),
    "gdtr": (lambda r, a, x: _p(a, r * x), [(0.5, 3.0, 2.2)]),
    "gdtrc": (lambda r, a, x: _q(a, r * x), [(0.5, 3.0, 2.2)]),
    "pdtr": (lambda k, m: _q(mp.floor(k) + 1, m), [(3.5, 2.2)]),
    "pdtrc": (lambda k, m: _p(mp.floor(k) + 1, m), [(3.5, 2.2)]),
    "fdtr": (lambda a, b, x: _i(a / 2, b / 2, a * x / (a * x + b)), [(3.0, 5.0, 1.2)]),
    "fdtrc": (lambda a, b, x: 1 - _i(a / 2, b / 2, a * x / (a * x + b)), [(3.0, 5.0, 1.2)]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-9.0, 0.3, 7.9, 8.1, 1e7]),
    "erfi": (mp.erfi, [0.3, -9.0]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [0.3, -8.1, 1e6]),
    "voigt_profile": (
        lambda x, s, g: faddeeva((x + 1j * g) / s / mp.sqrt(2)).real / s / mp.sqrt(2 * mp.pi),
        [(0.3, 1.2, 0.4), (900.0, 1.0, 2.0)],
    ),
    "erfinv": (mp.erfinv, [0.3, -1 + 1e-9]),
    "erfcinv": (_inverse(mp.erfc, sp.erfcinv), [0.3, 1e-20]),
    "ndtri": (_inverse(mp.ncdf, sp.ndtri), [0.3, 1e-20]),
    "ndtri_exp": (_inverse(lambda x: mp.log(mp.ncdf(x)), sp.ndtri_exp), [-0.3, -2000.0]),
    "log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [-1e6, -40.0, -1.0, 0.0, 2.0, 30.0],
    ),
    "logit": (lambda p: mp.log(p / (1 - p)), [0.3, 1e-30, 1 - 1e-9]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [0.3, -50.0, 600.0]),
    "exp10": (lambda x: 10**x, [0.3]),
    "cosm1": (lambda x: mp.cos(x) - 1, [0.3, 1e-9]),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), [0.0, 1e-9, -0.9, 1.1, -300.0]),
    "xlogy": (lambda a, b: a * mp.log(b), [(0.0, 2.0), (1.5, 1e-20)]),
    "xlog1py": (lambda a, b: a * mp.log1p(b), [(0.0, 2.0), (1.5, 1e-20)]),
    "entr": (lambda x: -x * mp.log(x), [0.3]),
    "rel_entr": (lambda a, b: a * mp.log(a / b), [(0.3, 2.0)]),
    "kl_div": (lambda a, b: a * mp.log(a / b) - a + b, [(0.3, 2.0)]),
    "boxcox": (lambda x, p: mp.log(x) * mp.hyp1f1(1, 2, p * mp.log(x)), [(3.0, 0.0), (0.2, 1.7)]),
    "boxcox1p": (lambda x, p: ((1 + x) ** p - 1) / p, [(3.0, 0.4)]),
    "huber": (
        lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2),
        [(1.0, 0.3), (1.0, -2.0)],
    ),
    "pseudo_huber": (
        lambda d, r: d * d * (mp.sqrt(1 + (r / d) ** 2) - 1),
        [(1.0, 0.3), (2.0, -9.0)],
    ),
    "jv": (mp.besselj, ORDERS),
    "yv": (mp.bessely, ORDERS[::2]),
    "iv": (mp.besseli, ORDERS),
    "kv": (mp.besselk, [*ORDERS, (0.5, 1e-12), (2.5, 600.0)]),
    "jve": (mp.besselj, ORDERS[:1]),
    "yve": (mp.bessely, ORDERS[:1]),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), [(1.5, 2.3), (1.5, 130.0), (0.3, 1e7)]),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [(1.5, 2.3), (1.5, 130.0), (0.3, 1e7)]),
    "j0": (mp.j0, [0.0, -2.3]),
    "j1": (mp.j1, [0.0, -2.3]),
    "y0": (lambda x: mp.bessely(0, x), [2.3]),
    "y1": (lambda x: mp.bessely(1, x), [2.3]),
    "i0": (lambda x: mp.besseli(0, x), [0.0, -2.3]),
    "i1": (lambda x: mp.besseli(1, x), [0.0, -2.3]),
    "k0": (lambda x: mp.besselk(0, x), [2.3]),
    "k1": (lambda x: mp.besselk(1, x), [2.3]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-2.3, -500.0, 1e12]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-2.3, -500.0, 1e12]),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), [2.3, 1e12]),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), [2.3, 1e12]),
    "hyp0f1": (mp.hyp0f1, [(1.5, -2.3)]),
    "hyp1f1": (mp.hyp1f1, [(0.7, 1.5, -2.3)]),
    "hyp2f1": (mp.hyp2f1, [(0.7, -1.2, 1.5, 0.3)]),
    "hyperu": (mp.hyperu, [(0.7, 1.5, 0.9)]),
    "ellipk": (mp.ellipk, [0.0, 0.5, -3.0, 0.999]),
    "ellipe": (mp.ellipe, [0.0, 0.5, -3.0, 0.999]),
    "ellipkinc": (mp.ellipf, [(0.7, 0.0), (1.5707963267948966, 0.5), (-4.0, -3.0), (0.4, 2.0)]),
    "ellipeinc": (mp.ellipe, [(0.7, 0.0), (1.5707963267948966, 0.5), (-4.0, 0.99)]),
    "ellipkm1": (lambda p: mp.ellipk(1 - p), [1e-9, 1.0]),
    "elliprf": (mp.elliprf, [(1.0, 1.0, 1e-6)]),
    "elliprd": (mp.elliprd, [(1.0, 1.0, 3.0)]),
    "spence": (lambda x: mp.polylog(2, 1 - x), [0.3, 1.0, 9.0]),
    "wrightomega": (lambda x: mp.lambertw(mp.exp(x)), [-3.0, 40.0]),
    "owens_t": (
        lambda h, a: (
            mp.quad(
                lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t),
                [0, a],
                method="gauss-legendre",
            )
            / (2 * mp.pi)
        ),
        [(0.7, 0.4)],
    ),
    "tklmbda": (
        lambda x, c: mp.findroot(lambda p: (p**c - (1 - p) ** c) / c - x, 0.6),
        [(0.5, 0.3)],
    ),
    "fdtri": (
        _inverse(lambda a, b, x: _i(a / 2, b / 2, a * x / (a * x + b)), sp.fdtri),
        [(3.0, 5.0, 0.7)],
    ),
    "inv_boxcox": (
        lambda y, p: (1 + p * y) ** (1 / p) if p else mp.exp(y),
        [(0.7, 0.0), (2.0, 1.7)],
    ),
    "inv_boxcox1p": (lambda y, p: (1 + p * y) ** (1 / p) - 1, [(0.7, -0.4)]),
    "powm1": (lambda x, y: x**y - 1, [(1.5, 1e-9), (0.2, 3.0)]),
    "sindg": (lambda x: mp.sin(mp.radians(x)), [50.0]),
    "cosdg": (lambda x: mp.cos(mp.radians(x)), [50.0]),
    "tandg": (lambda x: mp.tan(mp.radians(x)), [50.0]),
    "exp1": (mp.e1, [0.3, 300.0]),
    "expi": (mp.ei, [-0.3, 30.0]),
    "zeta": (mp.zeta, [(2.5, 1.7), 2.5, -1.5]),
}
