"""Real napari windows, on a screen of their own where the system can make one."""

import os
import shutil
import subprocess
import sys

import pytest
from driving import Desktop, Session


@pytest.fixture(scope="session")
def screen(tmp_path_factory):
    os.environ["NAPARI_CONFIG"] = str(tmp_path_factory.mktemp("napari") / "settings.yaml")
    if sys.platform == "linux" and shutil.which("Xvfb"):
        # -terminate: the server leaves with its last client. Ending it sooner would crash Qt.
        command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1440x900x24", "-nolisten", "tcp", "-terminate"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        os.environ |= {"DISPLAY": f":{server.stdout.readline().strip()}", "QT_QPA_PLATFORM": "xcb"}
        return server
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.fail("The window tests need a screen or Xvfb. Run `sh scripts/test.sh`, which installs it.")
    return None


@pytest.fixture(scope="session")
def qapp_args(screen):
    """pytest-qt asks for this before it starts Qt, and so the screen is there in time."""
    return ["napari-hcft-tests"]


@pytest.fixture
def desktop(screen, qtbot, tmp_path):
    """A window manager on the tests' own screen. Ask for it before `session`."""
    if not (screen and shutil.which("openbox") and shutil.which("xdotool")):
        pytest.skip("Needs Xvfb, openbox and xdotool. On Linux, `sh scripts/test.sh` installs them.")
    ready = tmp_path / "window-manager-ready"
    manager = subprocess.Popen(["openbox", "--startup", f"touch '{ready}'"], stderr=subprocess.DEVNULL)
    try:
        qtbot.waitUntil(ready.exists, timeout=30_000)
        yield Desktop()
    finally:
        manager.terminate()
        manager.wait()


@pytest.fixture
def session(qtbot):
    opened = Session(qtbot)
    yield opened
    opened.close()
