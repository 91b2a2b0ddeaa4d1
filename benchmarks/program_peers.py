"""The programs of `program_workloads.py`, rewritten by hand for JAX."""

from __future__ import annotations

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr

jax.config.update("jax_enable_x64", True)
#: These have no reverse mode.
FORWARD = {"predator_prey"}


def accrual(p: Any, z: Any) -> Any:
    def step(state: Any, shock: Any) -> Any:
        spot = state[0] * jnp.exp((p[1] - p[2] ** 2 / 2) * 0.025 + p[2] * 0.158 * shock)
        return (spot, state[1] + jnp.where(spot > p[3], (spot - p[3]) * 0.025, 0)), None

    return lax.scan(step, (p[0], 0.0), z)[0][1]


def libor(L: Any, vols: Any, z: Any) -> Any:
    for n in range(20):
        v = vols[: 39 - n]
        drift = jnp.cumsum(0.25 * v * L[n + 1 :] / (1 + 0.25 * L[n + 1 :]))
        L = L.at[n + 1 :].multiply(jnp.exp(0.25 * v * drift + v * (0.5 * z[n] - 0.125 * v)))
    bonds = jnp.cumprod(1 / (1 + 0.25 * L[20:]))
    return jnp.maximum(1 - bonds[-1] - 0.0125 * bonds.sum(), 0) / jnp.prod(1 + 0.25 * L[:20])


def steering(u: Any) -> Any:
    def step(state: Any, push: Any) -> Any:
        q, p = state
        return (q + 0.001 * p, p + 0.001 * (push - jnp.sin(q))), None

    q, p = lax.scan(step, (0.1, 0.0), jnp.repeat(u, 10))[0]
    return (q - 1) ** 2 + p * p


def predator_prey(p: Any) -> Any:
    def rate(t: Any, y: Any, _: Any) -> Any:
        return jnp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    options = {
        "stepsize_controller": diffrax.PIDController(1e-8, 1e-10),
        "adjoint": diffrax.ForwardMode(),
    }
    end = diffrax.diffeqsolve(
        diffrax.ODETerm(rate), diffrax.Dopri5(), 0, 10, None, jnp.array([1.0, 0.5]), **options
    ).ys[-1]
    return end @ end


def implied_volatility(x: Any) -> Any:
    """Six of Newton's steps, of which only the last is differentiated."""

    def newton(vol: Any, x: Any) -> Any:
        price, strike, years = x
        spread = vol * jnp.sqrt(years)
        d = jnp.log(100 / strike) / spread + spread / 2
        slope = 100 * jnp.sqrt(years / (2 * jnp.pi)) * jnp.exp(-d * d / 2)
        return vol - (100 * ndtr(d) - strike * ndtr(d - spread) - price) / lax.stop_gradient(slope)

    return newton(lax.fori_loop(0, 5, lambda _, vol: newton(vol, lax.stop_gradient(x)), 0.5), x)


def mixture(p: Any, row: Any) -> Any:
    a = jnp.exp(-0.5 * ((row[0] - p[0]) / p[1]) ** 2) / p[1]
    b = jnp.exp(-0.5 * ((row[0] - p[2] * row[1]) / p[3]) ** 2) / p[3]
    return jnp.log(p[4] * a + (1 - p[4]) * b)
