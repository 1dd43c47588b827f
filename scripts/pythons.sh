#!/usr/bin/env bash
# Build and test with each interpreter.
# Usage: scripts/pythons.sh python3.11 python3.12 python3.13
#        PYTHON_GIL=0 scripts/pythons.sh python3.14t
source "$(dirname "$0")/common.sh"

for interpreter in "${@:?name the interpreters}"; do
    environment "$interpreter"
    install_source
    example
    suite
done
