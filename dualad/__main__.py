"""`python -m dualad`: the OpenCL devices, their self-test results, and what "auto" chooses."""

from __future__ import annotations

import argparse

from dualad import __version__
from dualad._checkup import check, describe_machine
from dualad._compiler.opencl.devices import HOW_TO_GET_ONE, NUMPY, Device, choose, discover, resolve
from dualad.errors import DeviceError


def _rounding(device: Device) -> str:
    try:
        device._runtime().require_ieee_rounding()
    except DeviceError as error:
        return f"FAILED: {error}"
    return "passed"


def _say(line: str) -> None:
    print(f"     {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dualad", description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="check and time each device, for a bug report"
    )
    checks, is_sound = parser.parse_args().check, True
    print(f"dualad {__version__}")
    if checks:
        print(describe_machine())
    found, problems = discover()
    for device in found:
        failure = device._failure()
        precision = "float64" if device.float64 else "float32 only"
        print(f"{device.kind}  {device.platform}: {device.name}  ({precision})")
        print(f"     self-test {f'FAILED: {failure}' if failure else 'passed'}")
        if not failure and device.float64:
            print(f"     rounding test for intervals {_rounding(device)}")
        if checks:
            is_sound &= not failure and check(device, _say)
    if checks:
        print(f"numpy  {NUMPY.name}")
        is_sound &= check(NUMPY, _say)
    for problem in problems:
        print(problem)
    request = resolve("auto")
    try:
        chosen = choose(request)
    except DeviceError as error:
        if request != "auto":
            raise SystemExit(f"DUALAD_DEVICE cannot be met. {error}") from None
        print(f'"auto" is the NumPy engine. {HOW_TO_GET_ONE}')
    else:
        print(f'"auto" is {chosen.platform}: {chosen.name}')
        if request == "auto" and chosen.kind == "gpu":
            print("A call goes to the CPU instead where that is faster.")
    if not is_sound:
        raise SystemExit("Some checks failed. Please paste all of the above into a bug report.")


if __name__ == "__main__":
    main()
