"""Reading the settings and rounds of format 1 (versions 0.1 to 0.3) as today's."""

import filecmp
import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HARD_NEGATIVE_SUFFIX = " look-alike"
_RETIRED = {
    "selection": ("probe", "ordinary", "outscore"),
    "tuning": ("one_cycle", "balanced", "stain_jitter", "warm_start"),
}
_OWN_SETTINGS = {"bcl": ("method", "base_count"), "wsi-ft": ("method", "wsi_ft_count")}
_DEFAULT_HCFT_SETTINGS = ("method", "base_count", "clusters", "purity")


def upgraded_settings(old: Json) -> Json:
    """The switches that made up the default recipe become the recipe itself."""
    selection, tuning = dict(old.get("selection", {})), dict(old.get("tuning", {}))
    method, ours = selection.get("method", "hcft"), bool(selection.get("probe"))
    # These were the recipe's own values, which are now its method's and must not reach another method.
    if tuning.get("one_cycle") and tuning.get("max_epochs") == 5:
        del tuning["max_epochs"]
    if tuning.get("last_stages") == (2 if ours else 0) or method == "wsi-ft":
        tuning.pop("last_stages", None)
    if method in _OWN_SETTINGS:
        selection = {name: value for name, value in selection.items() if name in _OWN_SETTINGS[method]}
    elif ours:
        selection = {name: value for name, value in selection.items() if name in _DEFAULT_HCFT_SETTINGS}
    else:
        selection.pop("wsi_ft_count", None)
        selection.pop("purity", None)
    sections = {"selection": selection, "tuning": tuning}
    for section, names in _RETIRED.items():
        for name in names:
            sections[section].pop(name, None)
    return old | sections | {"recipe": "default" if ours else "paper"}


def upgraded_plan(old: Json, folder: Path) -> Json:
    """Format 1 left a round's kind, parent and progress to be told from its files."""
    number, tuning = int(folder.name), _read(folder / "tuning.json")
    files = {"select": "selection.h5", "tune": "tuning.json", "head": "head.json"}
    done = [step for step, name in files.items() if (folder / name).exists()]
    kind = "full" if number else "frozen"
    if tuning.get("quick"):
        kind, done = "quick", ["select"]
    parent, parent_record = _last_full_round(folder)
    return old | {
        "id": f"unfinished round {number}",
        "kind": kind,
        "parent": parent,
        "parent_id": _id_of(parent_record),
        "settings": upgraded_settings(old["settings"]),
        "selected_in": _selected_in(folder) if "select" in done else None,
        "learning": bool(tuning) or any(folder.glob("scratch/*.pt")),
        "done": done,
    }


def upgraded_record(old: Json, folder: Path) -> Json:
    plan, slides = upgraded_plan(old["plan"], folder), old["plan"]["slides"]
    plan["id"] = _id_of(old)
    plan["slides"] = {name: seen for name, seen in slides.items() if name not in old["left_out"]}
    if _is_quick(old):
        plan["kind"] = "quick"
    if plan["parent_id"] and plan["parent_id"] > plan["id"]:  # The parent was made again afterwards.
        plan["parent_id"] = None

    def by_content(patients: dict[str, str]) -> dict[str, str]:
        """A slide that only an earlier round used is known by its patient alone."""
        return {
            slides[name]["pixels"].split()[0] if name in slides else name: patient
            for name, patient in patients.items()
        }

    return old | {
        "plan": plan,
        "tuning": old["tuning"] and _upgraded_tuning(old["tuning"]),
        "trained_on": by_content(old["trained_on"]),
        "validated_on": by_content(old["validated_on"]),
    }


def _upgraded_tuning(old: Json) -> Json:
    counts = old.get("patches", {}).items()
    return old | {
        "patches": {label.replace(HARD_NEGATIVE_SUFFIX, " hard negative"): n for label, n in counts}
    }


def _read(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _id_of(record: Json) -> str | None:
    """The time at which it was finished, which sorts as text."""
    return record.get("finished")


def _is_quick(record: Json) -> bool:
    return bool((record.get("tuning") or {}).get("quick"))


def _last_full_round(folder: Path) -> tuple[int | None, Json]:
    for number in reversed(range(int(folder.name))):
        record = _read(folder.with_name(str(number)) / "round.json")
        if not _is_quick(record):
            return number, record
    return None, {}


def _selected_in(folder: Path) -> int:
    """A round that used the last one's patches again copied its file."""
    number, selection = int(folder.name), folder / "selection.h5"
    while (earlier := folder.with_name(str(number - 1)) / selection.name).exists():
        if not filecmp.cmp(earlier, selection, shallow=False):
            break
        number -= 1
    return number
