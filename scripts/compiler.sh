#!/usr/bin/env bash
# Build with a compiler and test. The suite also inspects the SIMD code.
# Usage: scripts/compiler.sh clang
source "$(dirname "$0")/common.sh"

environment
CC=${1:?name the compiler} install_source
expect openmp True
example
suite
