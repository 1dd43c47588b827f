#!/usr/bin/env bash
# Test under GCC's AddressSanitizer and UBSan. The first report ends the run.
source "$(dirname "$0")/common.sh"

flags="-fsanitize=address,undefined -fno-sanitize-recover=all"

environment
CC="gcc $flags" install_source
# Python is not instrumented, so the runtimes are preloaded; it also frees little at exit.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export PYTHONMALLOC=malloc
# The tests that trace every allocation of a long run would take many minutes.
export PYTEST_ADDOPTS="--capture=sys -k 'not (million or a_long_run)' ${PYTEST_ADDOPTS:-}"
suite env LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
