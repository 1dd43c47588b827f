#!/usr/bin/env bash
# Test a build that checks the index of every memoryview access.
source "$(dirname "$0")/common.sh"

export FASTOPT_BOUNDSCHECK=1

environment
install_source
suite
