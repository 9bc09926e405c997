#!/usr/bin/env bash
# Usage: test_releases.sh RELEASE... Runs `make test` on each release of torch, in an environment of its own.
# Most of these are CUDA builds on Linux, of about 6 GB each.
set -euo pipefail
cd "$(dirname "$0")/.."

failed=()
for release in "$@"; do
  echo "== torch $release"
  make test VENV=".venv-$release" TORCH="torch==$release.*" || failed+=("$release")
done
if [ ${#failed[@]} != 0 ]; then
  echo "failed on torch ${failed[*]}" >&2
  exit 1
fi
