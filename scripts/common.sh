# Sourced by each check. The work is done in a temporary folder, on the last commit.
# PYTHON names the interpreter, and WHEEL a built wheel for the checks that need no special build.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
source=$scratch/source
python=$scratch/venv/bin/python
wheel=${WHEEL:+$(realpath "$WHEEL")}
git clone --quiet "$root" "$source"
cd "$scratch"

# A new, empty environment.
environment() {
    "${1:-${PYTHON:-python3}}" -m venv --clear "$scratch/venv"
}

site_packages() {
    "$python" -c "import sysconfig; print(sysconfig.get_path('platlib'))"
}

pip_install() {
    "$python" -m pip install --quiet --no-compile "$@"
}

# The requirements under the keys of pyproject.toml that match a pattern.
requirements() {
    grep "^\($1\) = " "$source/pyproject.toml" | grep -o '"[^"]*"' | tr -d '"'
}

# Build the sdist or the wheel, as the argument says, and print its path.
distribution() {
    pip_install build >&2 &&
        "$python" -m build "--$1" --outdir "$scratch/$1" "$source" >&2 &&
        echo "$scratch/$1"/*
}

# Build afresh, and install with the test extra.
install_source() {
    git -C "$source" clean --quiet -dxf
    pip_install "$source[test]"
}

# Install the default build with the test extra, and any other requirements given.
install_wheel() {
    wheel=${wheel:-$(distribution wheel)}
    pip_install "$wheel[test]" "$@"
}

# The README's example. Any arguments, such as an emulator, go before the interpreter.
example() {
    "$@" "$python" -c "import fastopt; fastopt.show_config()"
    "$@" "$python" "$source/examples/digits.py"
}

# Fail unless `show_config` gives this value for this key.
expect() {
    "${@:3}" "$python" -c "import fastopt; c = fastopt.show_config('dicts'); assert c['$1'] == $2, c"
}

# The tests, or those that PYTEST_ADDOPTS picks. They import from the clone, so the build goes there.
suite() {
    find "$(site_packages)" -maxdepth 1 \( -name fastopt -o -name fastopt.libs \) -exec cp -rt "$source" {} +
    (cd "$source" && "$@" "$python" -m pytest --quiet)
}
