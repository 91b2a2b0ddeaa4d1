"""The 27 nonlinear regression problems of NIST's Statistical Reference Datasets."""

import numpy as np
import pytest

import dualad as ad
from oracles import complex_step, shared_data


@pytest.fixture(params=range(27))
def problem(request):
    problems = shared_data("data/nist_strd.json")
    assert len(problems) == 27
    p = problems[request.param]
    model = eval(f"lambda b, x: {p['model']}", {"np": np})
    return p, model, np.array(p["x"]), np.log(p["y"]) if p.get("log_y") else np.array(p["y"])


def test_certified_standard_deviations(problem, mode):
    p, model, x, y = problem
    jacobian = ad.jacobian(model, mode=mode)(p["certified"], x)
    inverse = np.linalg.inv(np.linalg.qr(jacobian, mode="r"))
    deviations = np.sqrt(np.sum(inverse**2, axis=1) * p["rss"] / (len(y) - len(p["certified"])))
    np.testing.assert_allclose(deviations, p["certified_sd"], rtol=1e-8, err_msg=p["name"])


@pytest.mark.exhaustive(every=5)
def test_batched_gradient_of_the_residual_sum_of_squares(problem, mode, device):
    p, model, x, y = problem

    def rss(b, x, y):
        return np.sum((model(b, x) - y) ** 2)

    near = p["certified"] * np.random.default_rng(0).uniform(0.9, 1.1, (9, len(p["certified"])))
    starts = np.vstack([p["start1"], p["start2"], near])
    got = ad.batch(ad.grad(rss, mode=mode), in_axes=(0, None, None), device=device)(starts, x, y)
    expected = [complex_step(lambda b: rss(b, x, y), b) for b in starts]
    np.testing.assert_allclose(got, expected, rtol=1e-9, err_msg=p["name"])
