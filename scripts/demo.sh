#!/bin/sh
# Sets up whatever is missing, then runs the demo. Arguments go to `hcft demo`.
set -eu
cd "$(dirname "$0")/.."
sh scripts/install.sh all
echo "To use the hcft command yourself afterwards, first run: . $PWD/.venv/bin/activate"
exec .venv/bin/hcft demo "$@"
