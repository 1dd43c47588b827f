#!/usr/bin/env bash
# Test the default build with the oldest dependencies that pyproject.toml allows.
source "$(dirname "$0")/common.sh"

environment
install_wheel $(grep '^dependencies' "$source/pyproject.toml" | grep -o '[a-z]*>=[0-9.]*' | tr '>' '=')
"$python" -m pip freeze | grep -E '^(numpy|scipy|tqdm)='
example
suite
