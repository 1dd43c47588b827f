#!/usr/bin/env bash
# Test the default build with the oldest dependencies that pyproject.toml allows.
source "$(dirname "$0")/common.sh"

environment
install_wheel $(requirements dependencies | tr '>' '=')
"$python" -m pip freeze | grep -E '^(daqp|filelock|numpy|scipy|threadpoolctl|tqdm)='
example
suite
