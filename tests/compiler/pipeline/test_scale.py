"""Batches at scale: streams, files, progress, interrupts, the disk cache, and Dask."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import dualad as ad
from dualad._compiler.opencl import launcher
from dualad._compiler.opencl.platforms import is_newer_pocl
from dualad._compiler.pipeline import progress
from oracles import assert_close

X = np.random.default_rng(0).uniform(0.5, 1.5, (1000, 3))


def f(x, scale=1.0):
    return scale * np.sum(np.sin(x) * x[0])


def slopes(points, scale=1.0):
    found = np.cos(points) * points[:, :1]
    found[:, 0] += np.sin(points).sum(axis=1)
    return scale * found


def test_a_stream_is_lazy_and_may_be_endless(batch):
    made = []

    def chunks():
        for k in itertools.count(1):
            made.append(k)
            yield X[:k]

    results = batch(ad.grad(f), in_axes=(0, None)).stream(chunks(), 2.0)
    assert not made
    for k, got in enumerate(itertools.islice(results, 3), 1):
        assert_close(got, slopes(X[:k], 2.0))
    assert made == [1, 2, 3]
    assert_close(next(batch(np.add).stream([(X, X)])), 2 * X)


def test_a_mapped_file_is_never_copied_whole(batch, tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "_CHUNK_BYTES", 1 << 20)
    np.tile(X, (1000, 2)).tofile(tmp_path / "points")
    points, run = np.memmap(tmp_path / "points", float, "r", shape=(10**6, 6))[:, 3:], batch(f)
    run(X)
    tracemalloc.start()
    got, peak = run(points), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(got[-1000:], [f(x) for x in X])
    assert peak < got.nbytes + points.nbytes / 3


@pytest.mark.parametrize(
    ("setting", "terminal", "patience", "shown"),
    [
        (True, False, 9, True),
        ("auto", True, -1, True),
        ("auto", True, 9, False),
        ("auto", False, -1, False),
        (False, True, -1, False),
    ],
)
def test_progress(batch, setting, terminal, patience, shown, capsys, monkeypatch):
    monkeypatch.setattr(launcher, "_CHUNK_BYTES", 1 << 20)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    batch(f, progress=setting)(np.tile(X, (100, 1)))
    assert ("100k/100k" in capsys.readouterr().err) == shown
    with pytest.raises(ValueError, match="progress"):
        batch(f, progress="yes")


def test_ctrl_c_leaves_the_library_usable(batch, request):
    # A process that a shell starts in the background ignores the signal, and would run for hours.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    run = batch(lambda x: ad.fori_loop(0, 5000, lambda i, y: np.cos(y), x))
    endless = np.broadcast_to(1.0, 10**7)
    run(endless[:1])
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        run(endless)
    assert_close(run(endless[:1]), [0.7390851332151607])


def test_launches_are_sized_by_the_clock(kernel_batch, monkeypatch):
    sizes, chunk, clock = [], launcher.Launcher._launch, [0.0]

    def slow(self, exact, table, inputs, results, cleanup):
        sizes.append(len(results[0]))
        clock[0] += 1e-4 * sizes[-1]
        return chunk(self, exact, table, inputs, results, cleanup)

    monkeypatch.setattr(launcher.Launcher, "_launch", slow)
    monkeypatch.setattr(launcher, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    monkeypatch.setattr(launcher, "_FIRST_WORK", 10**5)
    assert_close(kernel_batch(ad.grad(f))(np.tile(X, (30, 1)))[-1000:], slopes(X))
    assert 0.15 < 1e-4 * sizes[-2] <= 0.2


def test_few_points_with_many_inputs_spread_their_directions(kernel_batch, monkeypatch):
    rows, run = [], launcher.Launcher.run
    monkeypatch.setattr(launcher.Launcher, "run", lambda *a, **k: rows.append(a[1]) or run(*a, **k))
    points = X.reshape(-1)[:600].reshape(3, 200)
    values, got = kernel_batch(ad.value_and_grad(f, mode="forward"), in_axes=(0, None))(points, 2.0)
    assert rows[0] >= 3 * len(points)
    assert_close(values, [f(x, 2.0) for x in points])
    assert_close(got, slopes(points, 2.0))
    jacobian = ad.jacobian(lambda x: x[:2, :3] * x[3, 4], mode="forward")
    points = points.reshape(3, 10, 20)
    assert_close(kernel_batch(jacobian)(points), list(map(jacobian, points)))


_CHILD = """
import sys, numpy as np, dualad as ad
ad.batch(np.sin, device=sys.argv[1])
import pyopencl as cl
built, program = [], cl.Program
cl.Program = lambda *args: built.append(len(args) == 2) or program(*args)
assert ad.batch(ad.grad(lambda x: x**3), device=sys.argv[1])([2.0]) == 12
print("compiled" if any(built) else "loaded")
"""


def test_the_disk_cache(device, tmp_path):
    if is_newer_pocl(ad.batch(np.sin, device=device).device._handle):
        pytest.skip("this runtime's kernels are not stored")

    def child(home):
        env = {k: v for k, v in os.environ.items() if "CACHE" not in k} | {
            "XDG_CACHE_HOME": str(home)
        }
        command = [sys.executable, "-W", "error", "-c", _CHILD, device]
        done = subprocess.run(
            command,
            env=env,
            capture_output=True,
            text=True,
            cwd=Path(__file__).parents[3],
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert [child(tmp_path), child(tmp_path)] == ["compiled", "loaded"]
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2] + b"damage")
    assert [child(tmp_path), child(tmp_path)] == ["compiled", "loaded"]
    (tmp_path / "file").touch()
    assert child(tmp_path / "file") == "compiled"  # not even root can write under a file


def test_dask_arrays_stay_lazy(batch):
    da = pytest.importorskip("dask.array")
    reads = []
    points = da.from_array(X, (300, 2)).map_blocks(lambda x: reads.append(x.size) or x, meta=X)
    g = ad.value_and_grad(lambda p, scale: f(p["x"], scale) * p["w"])
    values, got = batch(g, in_axes=(0, None))({"x": points, "w": np.ones(1000)}, da.ones(()) * 2)
    assert not reads
    assert isinstance(values, da.Array)
    assert got["x"].chunks == ((300, 300, 300, 100), (3,))
    assert_close(got["x"].compute(), slopes(X, 2.0))
    assert_close(values.compute(scheduler="sync"), [f(x, 2.0) for x in X])
    kept = batch(ad.grad(f), in_axes=1)(da.from_array(X.T, 400))
    assert_close(kept.compute(), slopes(X))
    unknown = batch(ad.grad(f))(points[points[:, 0] > 1])
    assert_close(unknown.compute(), slopes(X[X[:, 0] > 1]))


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_that_loses_a_worker(tmp_path):
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")

    def note(block, block_id=None):
        """The first worker to hold results, and to come to a late block, is killed."""
        (tmp_path / f"worker {os.getpid()}").touch()
        time.sleep(0.05)
        if len(list(tmp_path.glob("block*"))) >= 8:
            try:
                (tmp_path / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        (tmp_path / f"block {block_id}").touch()
        return block

    lazy = ad.batch(ad.grad(lambda x: np.sum(np.sin(x) * x[0])))(da.from_array(X, (50, 3)))
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster),
    ):
        assert_close(lazy.map_blocks(note, meta=X).compute(), slopes(X))
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("worker*"))) >= 2
