#!/usr/bin/env bash
# Build a wheel, repair it for manylinux, and use it where there is no compiler, beside the OpenMP
# runtimes that scikit-learn and PyTorch bring. Needs patchelf 0.14.5 or later.
source "$(dirname "$0")/common.sh"

environment
wheel=${wheel:-$(distribution wheel)}
pip_install auditwheel
"$python" -m auditwheel repair --wheel-dir "$root/wheelhouse" "$wheel"
repaired=$(ls -t "$root"/wheelhouse/*.whl | head -1)

environment
pip_install --only-binary :all: "$repaired[examples]" torch==2.13.0
bare=(env PATH="$scratch/venv/bin" CC=false)
expect openmp True "${bare[@]}"
example "${bare[@]}"
for first in fastopt sklearn.cluster torch; do
    "${bare[@]}" "$python" -c "import $first, runpy; runpy.run_path('$source/scripts/beside_openmp.py')"
done
