#!/usr/bin/env bash
# Installs a wheel and a git URL of the last commit, each in a fresh environment outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone -q "$checkout" clone
"$checkout/.venv/bin/python" -m build --outdir dist clone >/dev/null
cp clone/examples/train_cuda.py .
wrong='import torch; torch.arange(10, device="mps")'

for source in "$scratch"/dist/*.whl "git+file://$checkout"; do
  python3 -m venv --clear environment
  (
    export PATH="$scratch/environment/bin:$PATH" XDG_CACHE_HOME="$scratch/cache" XDG_DATA_HOME="$scratch/data"
    pip install -q torch==2.13.0 "$source"
    torchport run --quiet train_cuda.py
    torchport verify --quiet --device sim train_cuda.py
    status=0
    torchport sim --bug arange-zeros torchport verify --quiet -c "$wrong" 2>findings || status=$?
    [ $status = 3 ]
    grep -q aten::arange findings
    pip uninstall -q -y torchport
    [ -z "$(find environment -iname '*torchport*')" ]
    python -c 'import sys, torch; assert "sitecustomize" not in sys.modules and not torch.backends.mps.is_available()'
  )
  echo "passed: $source"
done
