# Sourced by the scripts beside it. `set_up EXTRAS` makes the virtual environment if need be,
# installs dualad into it with those extras, and sets $python.
#   PYTHON       the interpreter to make it from (default: the first python3 that is 3.11 or later)
#   DUALAD_VENV  where it lives (default: .venv in the checkout or, if that path has a space, in
#                the user's cache folder)

cd "$(dirname "$0")/.."
venv=.venv
case $(pwd -P) in
    *[[:space:]]*) # Intel's runtime does not find its own files under such a path.
        venv=${XDG_CACHE_HOME:-$HOME/.cache}/dualad/venv-$(pwd -P | cksum | cut -d' ' -f1) ;;
esac
venv=${DUALAD_VENV:-$venv}

find_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "dualad needs Python 3.11 or later; set PYTHON to its path." >&2
    return 1
}

locate_python() {
    python=$venv/bin/python
    if [ -d "$venv/Scripts" ]; then python=$venv/Scripts/python; fi
}

make_environment() {
    locate_python
    if "$python" -m pip --version >/dev/null 2>&1; then return; fi
    base=$(find_python)
    echo "Making a virtual environment in $venv"
    if ! "$base" -m venv "$venv"; then
        echo "This Python cannot make a virtual environment with pip. On Debian or Ubuntu," >&2
        echo "install python3-venv, or set PYTHON to another Python." >&2
        return 1
    fi
    locate_python
}

install() {
    "$python" -m pip install --quiet --disable-pip-version-check --editable ".[$1]"
}

# has_device [PLATFORM]: whether a device with float64 works, of a platform with that in its name
has_device() {
    "$python" -c 'import dualad, sys
sys.exit(not any(d.float64 and sys.argv[1] in d.platform for d in dualad.devices()))' "${1:-}"
}

# get_intel REASON
get_intel() {
    if ! "$python" -c 'import platform as p, sys
sys.exit(p.machine() not in ("x86_64", "AMD64") or p.system() == "Darwin")'; then
        echo "$1, but Intel has no CPU runtime for this machine. Going on without it."
        return
    fi
    echo "$1, so installing the 'cpu' extra: Intel's OpenCL runtime for CPUs."
    echo "It is a 270 MB download and 900 MB installed, under the proprietary Intel End User License"
    echo "Agreement for Developer Tools. To decline, stop now and set DUALAD_DEVICE=numpy."
    if ! install cpu || ! has_device Intel; then
        echo "Intel's runtime is not to be had, or does not work, here. Going on without it."
    fi
}

set_up() {
    make_environment
    echo "Installing dualad[$1]"
    install "$1"
    if [ "${DUALAD_DEVICE:-}" != numpy ] && ! has_device; then
        get_intel "No OpenCL device works"
    fi
}
