"""The Greeks of a million European calls, checked against the closed forms."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np
from scipy.special import ndtr

import dualad as ad

OPTIONS = 1_000_000
LOW, HIGH = [50, 50, 0.1, 0.0, 0.1], [150, 150, 2.0, 0.1, 0.6]


def price(x: Any) -> Any:
    S, K, T, r, vol = x
    d1 = (np.log(S / K) + (r + vol**2 / 2) * T) / (vol * np.sqrt(T))
    d2 = d1 - vol * np.sqrt(T)
    return S * ndtr(d1) - K * np.exp(-r * T) * ndtr(d2)


def closed_forms(x: Any) -> Any:
    S, K, T, r, vol = x
    d1 = (np.log(S / K) + (r + vol**2 / 2) * T) / (vol * np.sqrt(T))
    exercised = np.exp(-r * T) * ndtr(d1 - vol * np.sqrt(T))
    vega = S * np.sqrt(T) * np.exp(-(d1**2) / 2) / np.sqrt(2 * np.pi)
    theta = vega * vol / (2 * T) + r * K * exercised
    return np.column_stack([ndtr(d1), -exercised, theta, K * T * exercised, vega])


def main() -> None:
    options = np.random.default_rng(0).uniform(LOW, HIGH, (OPTIONS, 5))
    greeks_of = ad.batch(ad.value_and_grad(price, mode="forward"))
    times = []
    for _ in range(5):
        start = time.perf_counter()
        values, greeks = greeks_of(options)
        times.append(time.perf_counter() - start)
    errors = np.abs(values - price(options.T)), np.abs(greeks - closed_forms(options.T))
    error = np.max([part.max() for part in errors])
    device = greeks_of.device
    print(f"Prices and five Greeks of {OPTIONS:,} options")
    print(f"device:        {device.name} ({device.platform}, {device.kind})")
    print(f"first call:    {times[0]:.2f} s")
    print(f"rate:          {OPTIONS / min(times):,.0f} options a second")
    print(f"largest error: {error:.1e} against the closed forms")
    if not error < 1e-9:
        sys.exit("That error is too large.")


if __name__ == "__main__":
    try:
        main()
    except ad.DeviceError as problem:
        sys.exit(str(problem))
