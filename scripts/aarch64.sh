#!/usr/bin/env bash
# Compile every module for aarch64, and check the NEON code. Nothing is run.
# Needs Debian's gcc-aarch64-linux-gnu.
source "$(dirname "$0")/common.sh"

environment
pip_install $(requirements requires)
cd "$source"
CC=aarch64-linux-gnu-gcc _PYTHON_HOST_PLATFORM=linux-aarch64 "$python" setup.py -q build_ext -b built
aarch64-linux-gnu-objdump --disassemble built/fastopt/_kernels/sweeps_baseline.*.so >listing
for lanes in 4s 2d; do
    echo -n "square roots on $lanes vectors: "
    grep --count "fsqrt.*\.$lanes" listing
done
