#!/usr/bin/env bash
# Run the default build on an emulated x86-64 CPU without AVX. Needs Debian's qemu-user.
source "$(dirname "$0")/common.sh"

emulator=(qemu-x86_64 -cpu Nehalem)

environment
install_wheel
expect isa "'baseline'" "${emulator[@]}"
example "${emulator[@]}"
PYTEST_ADDOPTS=${PYTEST_ADDOPTS:-tests/kernels/test_rules.py} suite "${emulator[@]}"
