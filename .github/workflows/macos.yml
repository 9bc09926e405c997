# Runs torchport on a real mps device. No Mac has run this yet.
# Hosted runners are virtual machines whose GPU may be unusable; name a real one then.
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
  mac:
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.9", "2.13", "2.14", "2.16"]
    env:
      TORCH: torch==${{ matrix.torch }}.*
      TORCHPORT_DEVICE: mps # so that nothing passes on the CPU instead
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - id: demo
        run: make demo
      # Each of the rest runs although another failed, so that one run shows every difference.
      - name: Test each assumption, and look for wrong kernels
        if: ${{ !cancelled() }}
        run: .venv/bin/torchport doctor --report doctor.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: doctor-torch-${{ matrix.torch }}
          path: doctor.json
      - name: Run the idioms
        if: ${{ !cancelled() && steps.demo.outcome == 'success' }}
        run: make idioms DEVICE=mps
      - name: Run the programs that meet a Mac's hazards
        if: ${{ !cancelled() && steps.demo.outcome == 'success' }}
        run: make hazards DEVICE=mps
      - name: Check that the Mac behaves as the simulator does
        if: ${{ !cancelled() && steps.demo.outcome == 'success' && (matrix.torch == '2.13' || matrix.torch == '2.14') }}
        run: make like-a-mac
      - run: env -u TORCHPORT_DEVICE make test
        if: ${{ !cancelled() && steps.demo.outcome == 'success' }}
