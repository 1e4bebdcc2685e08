name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip

      - if: runner.os != 'Windows'
        run: make test demo PYTHON=python

      # One command a step: PowerShell would go on after one that failed.
      - if: runner.os == 'Windows'
        run: python -m pip install -e ".[dev]"
      - if: runner.os == 'Windows'
        run: python -m mypy --strict toolkit
      - if: runner.os == 'Windows'
        run: python -m pytest -q -n auto
      - if: runner.os == 'Windows'
        run: cursorkit demo

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash tools/platforms/install.sh packages wheels lowest
