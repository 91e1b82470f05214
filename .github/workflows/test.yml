name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tox:
    name: ${{ matrix.env }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        env: [py311-lowest, py313-pyside6]
        include:
          - os: ubuntu-latest
            env: lint,docs,noqt
          - os: ubuntu-latest
            env: py313-pyqt6
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ startsWith(matrix.env, 'py313') && '3.13' || '3.11' }}
      - name: Set up a screen and OpenGL
        uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - run: pip install tox
      - run: tox -e ${{ matrix.env }}
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
          UV_TORCH_BACKEND: cpu
