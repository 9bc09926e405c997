#!/usr/bin/env bash
# Usage: test_releases.sh TARGET RELEASE... Runs a make target on each release of torch, in an environment of its own.
# Most of these are CUDA builds on Linux, of about 6 GB each.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1
shift

failed=()
for release in "$@"; do
  echo "== torch $release"
  make "$target" VENV=".venv-$release" TORCH="torch==$release.*" || failed+=("$release")
done
if [ ${#failed[@]} != 0 ]; then
  echo "failed on torch ${failed[*]}" >&2
  exit 1
fi
