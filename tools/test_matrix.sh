#!/usr/bin/env bash
# The core tests on the oldest and the newest supported torch.
# Arguments, if any, are interpreters to use instead of the two that this script would install.
set -euo pipefail
cd "$(dirname "$0")/.."

pythons=("$@")
if [ $# = 0 ]; then
  if ! command -v micromamba >/dev/null; then
    echo "test-matrix needs micromamba, for conda-forge's CPU build of torch 2.9. Install it and run this again." >&2
    exit 2
  fi
  [ -x .venv-oldest/bin/python ] || micromamba create -q -y -p "$PWD/.venv-oldest" -c conda-forge python=3.10 pytorch-cpu=2.9 pip
  [ -x .venv-newest/bin/python ] || { python3 -m venv .venv-newest && .venv-newest/bin/pip install -q torch==2.14.1; }
  pythons=(.venv-oldest/bin/python .venv-newest/bin/python)
fi

status=0
for python in "${pythons[@]}"; do
  "$python" -m pip install -q -e . expecttest hypothesis pytest pytest-xdist safetensors
  "$python" -c "import sys, torch; print('torch', torch.__version__, 'on Python', sys.version.split()[0])"
  "$python" -m pytest -q -n 2 tests/plain/core tests/plain/launch --ignore tests/plain/launch/test_notebook.py || status=1
  "$python" -m torchport sim "$python" -m pytest -q -n 2 tests/contract tests/simulated/{redirect,ops,float64,verify} || status=1
done
exit $status
