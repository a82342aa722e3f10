name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  pythons:
    strategy:
      fail-fast: false
      matrix:
        python: [oldest, newest, free-threaded]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make test-${{ matrix.python }} ARGS="-q -n auto"

  systems:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15, macos-15-intel, ubuntu-24.04-arm]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      # The newest llvmlite and Numba have no wheels for an Intel Mac.
      - run: python -m pip install --prefer-binary ".[test]" numba
      - run: python -m megarray
      - run: python examples/demo.py
      # With CI=true, a test would fail for want of PyTorch or CuPy.
      - run: CI=false python -m pytest -q -n auto --ignore=tests/cuda
