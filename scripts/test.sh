#!/bin/sh
# Sets up whatever is missing, then runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
sh scripts/install.sh all,test
# The tests are small, so two at once on one thread each is the quicker way to use two cores.
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest -n 2 --dist worksteal "$@"
