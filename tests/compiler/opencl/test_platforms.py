"""Other machines' conditions, imitated, and a process that stays as the user left it."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import dualad as ad
import whole_programs
from dualad._compiler.opencl import platforms
from dualad._compiler.opencl.emitter import emit
from dualad._compiler.opencl.instructions import Instructions
from dualad._compiler.opencl.operations import has_form
from dualad._compiler.opencl.target import Target
from dualad._compiler.passes import prepare_point
from dualad._compiler.tasks.regions import plan_tasks
from dualad._compiler.tasks.schedule import Machine
from graphs import program_of
from processes import python
from workloads import PROGRAMS, WORKLOADS

posix = pytest.mark.skipif(os.name != "posix", reason="this system is not POSIX")
CLANG = shutil.which("clang-15") or shutil.which("clang")
GPUS = "nvptx64--nvidiacl", "amdgcn--amdhsa"
with_clang = pytest.mark.skipif(
    not (CLANG and Path("/usr/include/clc").is_dir()), reason="clang or libclc is not installed"
)


@posix
@pytest.mark.exhaustive
def test_a_stack_of_512_kb(device):
    """The runtimes' threads take their stack's size from the limit with which Python starts."""
    code = f"""
import numpy as np, dualad as ad
def f(x):
    for _ in iter(range(900)):
        x = x + 0.001 * np.sin(x[::-1])
    return x[0]
x = np.linspace(0.5, 1.5, 80).reshape(40, 2)
g = ad.batch(ad.grad(f), device={device!r})
boxes = ad.Interval(x, x + 1e-9)
assert "SLOTS_FROM(0)" in g.source(boxes)
print(g.explain(boxes).engine, np.all(g(boxes)[-1].contains(ad.grad(f)(x[-1] + 5e-10))))
"""
    command = ["sh", "-c", 'ulimit -s 512 && exec "$0" -c "$1"', sys.executable, code]
    assert subprocess.check_output(command, text=True).split() == ["kernel", "True"]


def test_lanes_give_way_to_private_memory(monkeypatch):
    def program(count):
        def f(x):
            values = [np.sin(k * x) for k in range(count)]
            return sum(values) * np.prod(values[::-1])

        return program_of(f, np.ones(3, np.float32))

    monkeypatch.setattr("dualad._compiler.opencl.target.PRIVATE_BYTES", 2048)
    assert [Target("cpu", True).lanes(program(count)) for count in (20, 50, 100)] == [16, 8, 4]


@pytest.mark.oclgrind
def test_slots_in_global_memory(kernel_batch, monkeypatch):
    def f(x):
        return ad.fori_loop(0, 3, lambda _, y: np.sin(y) * x[1] + 0.4321, x[0]) * x[1]

    x = np.linspace(0.5, 1.5, 42).reshape(21, 2)
    monkeypatch.setattr(Target, "keeps_slots", lambda *_: False)
    g, boxes = kernel_batch(f), ad.Interval(x - 1e-9, x + 1e-9)
    assert "SLOTS_FROM(0)" in g.source(boxes)
    assert np.all(g(boxes).contains(list(map(f, x))) & (g(boxes).width < 1e-7))


@posix
def test_a_prefix_that_is_a_link(tmp_path):
    (link := tmp_path / "opt").symlink_to(sys.base_prefix)
    code = f"""
        import sys, sysconfig
        sys.base_prefix = sys.base_exec_prefix = {str(link)!r}
        sysconfig.get_config_vars()["installed_base"] = sys.base_prefix
        assert sysconfig.get_path("stdlib").startswith(sys.base_prefix)
        import json, math, dualad as ad
        from dualad._adapt.packages import Author, author_of
        print(author_of("json") is Author.PYTHON, ad.grad(ad.adapt(lambda x: math.exp(x)))(0.0))
    """
    assert python(code).split() == ["True", "1.0"]


def test_a_runtime_that_inlines_everything(device, monkeypatch):
    monkeypatch.setattr("dualad._compiler.pipeline.tiers.is_newer_pocl", lambda _: True)
    f, x = WORKLOADS["lotka_volterra"][0], np.ones((3, 4))
    assert ad.batch(f, device=device).explain(ad.Interval(x, x)).engine == "interpreter"
    assert ad.batch(f, device=device).explain(x).engine == "kernel"


def test_jit_without_shared_memory(device, monkeypatch):
    assert ad.batch(np.sin, device=device).device.queue
    import pyopencl as cl

    monkeypatch.delattr(cl, "device_svm_capabilities")
    fast = ad.jit(ad.grad(lambda x: ad.fori_loop(0, 500, lambda _, y: y * x, 1.0)))
    assert fast.explain(1.001).engine == "kernel"
    assert fast(1.001) == pytest.approx(500 * 1.001**499)


@pytest.mark.parametrize(
    ("system", "machine", "named", "left_out"),
    [
        ("darwin", "arm64", "conda-forge", "intel-opencl-rt"),
        ("linux", "aarch64", "pocl-opencl-icd", "intel-opencl-rt"),
        ("win32", "AMD64", "intel-opencl-rt", "Debian"),
    ],
)
def test_the_advice_suits_the_machine(system, machine, named, left_out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(platforms.platform, "machine", lambda: machine)
        patch.setattr(sys, "platform", system)
        advice = platforms.how_to_get_one()
    assert named in advice
    assert left_out not in advice


@posix
def test_signals_and_the_environment_stay_as_they_were(device):
    code = f"""
        import signal, subprocess, threading, numpy as np, dualad as ad
        numbers, got = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT], []
        for number in numbers:
            signal.signal(number, lambda number, _: got.append(number))
        before = subprocess.check_output("env")
        thread = threading.Thread(target=lambda: ad.batch(np.sin, device={device!r})(np.ones(99)))
        thread.start()
        thread.join()
        for number in numbers:
            signal.raise_signal(number)
        print(got == numbers, set(subprocess.check_output("env").split()) ^ set(before.split()))
    """
    assert python(code).split() == ["True", "set()"]


@pytest.mark.exhaustive
def test_the_check_command(device):
    output = python("-m", "dualad", "--check")
    assert "FAILED" not in output
    assert "intervals, float64: passed" in output
    assert "on the device" in output


def test_the_check_reports_a_fault(monkeypatch):
    from dualad import _checkup

    lines = []
    monkeypatch.setattr(_checkup, "_slopes", lambda x: x)
    assert not _checkup.check(ad.batch(np.sin, device="numpy").device, lines.append)
    assert [x.partition(",")[0] for x in lines if "FAILED" in x][:3] == [
        "gradients",
        "sums",
        "intervals",
    ]


def test_a_small_interval_kernel_has_no_calls_on_a_gpu():
    boxes = ad.Interval(np.ones((2, 5)), 2)
    source = emit(
        program_of(ad.grad(WORKLOADS["black_scholes"][0]), boxes), Target("gpu", False), True
    )
    assert "INLINE void multiply_" in source
    assert "#define IN_REGISTERS 1" in source


@with_clang
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("kind", ["float64", "float32", "boxes"])
@pytest.mark.parametrize("name", WORKLOADS | PROGRAMS)
@pytest.mark.exhaustive(every=17)
def test_gpu_kernels_are_strict_opencl_1_2(name, kind, target, tmp_path):
    f, inputs, _ = (WORKLOADS | PROGRAMS)[name]
    x = np.random.default_rng(0).uniform(0.5, 1.5, (99, inputs))
    given = ad.Interval(x, x + 1e-6) if kind == "boxes" else x.astype(kind)
    program = program_of(ad.value_and_grad(f), given)
    compile_for(target, emit(program, Target("gpu", False), False), tmp_path)


@with_clang
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("f", [whole_programs.mesh, whole_programs.seidel, whole_programs.softmax])
@pytest.mark.exhaustive(every=6)
def test_whole_programs_are_too(f, target, tmp_path, monkeypatch):
    monkeypatch.setenv("DUALAD_DEVICE", "numpy")
    graph = prepare_point(
        ad.jit(ad.grad(ad.adapt(f))).explain(whole_programs.point(40))._trace.graph
    )
    real = np.dtype(float)
    schedule = plan_tasks(graph, Machine(real, 1, False, partial(has_form, real)))
    compile_for(target, Instructions(schedule, 1).source(), tmp_path)


def compile_for(target, text, folder):
    (source := folder / "kernel.cl").write_text(text)
    options = "-cl-std=CL1.2 -pedantic -Werror -Wno-parentheses -O1 -S".split()
    options += "-cl-no-stdinc -include clc/clc.h".split()
    library = f"-Xclang -mlink-builtin-bitcode -Xclang /usr/lib/clc/{target}.bc".split()
    command = [CLANG, "-target", target, *options, "-nogpulib", *library, source, "-o", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "run" in done.stdout
