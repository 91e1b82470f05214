"""The command that checks this machine."""

import json
import logging
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING

from typer import Exit

from napari_hcft.cli.display import say
from napari_hcft.cli.options import Device, Json

if TYPE_CHECKING:
    from napari_hcft.training.device_checks import Check


def doctor(device: Device = "auto", as_json: Json = False) -> None:
    """Check and time this machine's fast paths, and say what to install."""
    from napari_hcft.execution.doctor import gpu_checks, path_checks, versions, viewer_advice
    from napari_hcft.models.device import choose_device

    logging.getLogger("napari_hcft").setLevel(logging.ERROR)  # Each check tells its own problem.
    chosen, checks = choose_device(device), []
    if not as_json:
        say(", ".join(f"{name} {version}" for name, version in versions().items()))
        say(f"Device: {chosen}. Speeds are for ResNet-50, on drawn patches of 256 pixels.\n")
    for check in chain(gpu_checks(device), path_checks(chosen)):
        checks.append(check)
        if not as_json:
            say(_line(check))
    failed = sum(check.problem is not None for check in checks)
    advice = viewer_advice()
    if as_json:
        found = {"versions": versions(), "device": str(chosen), "checks": list(map(asdict, checks))}
        say(json.dumps(found | {"viewer_advice": advice}, indent=2))
    else:
        say(f"\n{failed} of {len(checks)} checks failed." if failed else "\nAll checks passed.")
        if advice:
            say(advice)
    if failed:
        raise Exit(1)


def _line(check: "Check") -> str:
    if check.problem is not None:
        return f"{check.name:<34} FAILED  {check.problem}"
    if check.patches_per_second is None:
        return f"{check.name:<34} ok"
    return f"{check.name:<34} ok      {check.patches_per_second:>7,.0f} patches/s"
