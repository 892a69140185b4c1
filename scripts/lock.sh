#!/usr/bin/env bash
# Pin the test environment. Unlike uv.lock, this format names no package index, so it installs from any mirror.
cd "$(dirname "$0")/.." && uv export --quiet --upgrade --all-groups --no-group benchmark \
    --no-hashes --no-header --no-annotate --output-file requirements.lock
