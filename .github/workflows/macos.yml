# Runs the contract suite on a real mps device. A failure means that the simulator differs from a Mac.
# No Mac has run this yet. Hosted runners are virtual machines whose GPU may be unusable; name a real one then.
name: macOS

on:
  workflow_dispatch:
    inputs:
      runner:
        description: Label of an Apple silicon runner
        default: macos-15

permissions:
  contents: read

jobs:
  contract:
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.9", "2.13", "2.14", "2.16"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "torch==${{ matrix.torch }}.*" pytest hypothesis .
      - name: Check that mps works, since the suite would skip without it
        run: python -c "import torch; assert torch.ones(2, device='mps').sum().item() == 2"
      - run: pytest tests/contract
