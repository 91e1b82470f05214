#!/bin/sh
# Installs the project into .venv with the extras given, as in `sh scripts/install.sh all,test`.
# On Debian and Ubuntu it first adds what Qt needs if there is a screen, and a screen, a window manager and a browser for the tests.
set -eu
cd "$(dirname "$0")/.."
extras=${1:-all}

qt="libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libdbus-1-3 libfontconfig1 libglib2.0-0 fonts-dejavu-core
    libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0
    libxcb-render-util0 libxcb-shape0 libxcb-xinerama0"
# Ubuntu has Chromium only as a snap.
browser=$(grep -qs '^ID=debian' /etc/os-release && echo chromium chromium-driver || true)
case $extras in
    *test*) wanted="$qt xvfb openbox xdotool $browser" ;;
    *) wanted=${DISPLAY:+$qt} ;;
esac
python3 -c 'import ensurepip' 2>/dev/null || wanted="$wanted python3-venv"

if [ -n "$wanted" ] && command -v apt-get >/dev/null; then
    # shellcheck disable=SC2086
    if ! plan=$(apt-get install --simulate --no-upgrade $wanted 2>/dev/null) || echo "$plan" | grep -q '^Inst'; then
        [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-upgrade --no-install-recommends $wanted
    fi
fi

[ -x .venv/bin/pip ] || python3 -m venv .venv
echo "Installing into .venv. The first time, that takes a few minutes, and up to 7 GB for PyTorch."
.venv/bin/pip install --quiet --upgrade pip
.venv/bin/pip install --quiet --editable ".[$extras]"
