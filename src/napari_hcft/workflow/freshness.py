"""The one rule for freshness: a round is current only while all that it recorded of its inputs matches."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import SlideError
from napari_hcft.settings import EncoderSettings
from napari_hcft.slides.opening import fingerprint
from napari_hcft.store.rounds import Plan, RoundKind, SlideSeen
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.state import State

# A later round can build on an earlier one only if these are the same.
FOUNDATIONS = ("task", "patches", "encoder")
SECTIONS_USED = {
    RoundKind.FROZEN: ("seed", *FOUNDATIONS, "head"),
    RoundKind.QUICK: ("seed", *FOUNDATIONS, "head", "selection"),
    RoundKind.FULL: ("seed", *FOUNDATIONS, "head", "selection", "tuning"),
}


def changes(
    state: State, plan: Plan, left_out: Collection[str], sections: Iterable[str] | None = None
) -> list[str]:
    """How the study differs from what a round started from, in words.

    The slides that are `left_out` cannot be read, and so are not missed. `sections` names the settings that
    count, if not all that the round uses.
    """
    changed = changed_settings(plan.settings, state.settings, sections or SECTIONS_USED[plan.kind])
    reasons = [f"the {section} settings changed" for section in changed]
    if plan.weights and weights_fingerprint(state.settings.encoder) not in (plan.weights, None):
        reasons.append("the encoder's weights file changed")
    contents = {slide.content for slide in plan.slides.values()}
    now = {
        entry.id: state.seen(entry)
        for entry in state.in_splits(Split.TRAIN, Split.VAL)
        if entry.id not in left_out or state.content(entry.id) in contents
    }
    return reasons + _slide_changes(plan.slides, now)


def changed_settings(then: Settings, now: Settings, sections: Iterable[str]) -> list[str]:
    return [section for section in sections if getattr(then, section) != getattr(now, section)]


def weights_fingerprint(encoder: EncoderSettings) -> str | None:
    """None if the weights are downloaded, or their file is gone: only round 0 needs it."""
    folder = Path(encoder.name)
    files = [Path(encoder.weights_file)] if encoder.weights_file else sorted(folder.glob("*model.*"))
    with suppress(SlideError):
        return " ".join(map(fingerprint, files)) or None
    return None


def _slide_changes(then: Mapping[str, SlideSeen], now: Mapping[str, SlideSeen]) -> list[str]:
    """Slides are compared by content and patients by their slides, so renaming either changes nothing."""
    new, gone = _unmatched(now, then), _unmatched(then, now)
    gone_contents, new_contents = {then[name].content for name in gone}, {now[name].content for name in new}
    changed = [name for name in new if name in gone or now[name].content in gone_contents]
    groups = {
        "changed": changed,
        "added": sorted(set(new) - set(changed)),
        "removed": [name for name in gone if name not in new and then[name].content not in new_contents],
    }
    reasons = [
        f"the slide {names[0]} was {what}" if len(names) == 1 else f"{len(names)} slides were {what}"
        for what, names in groups.items()
        if names
    ]
    if not reasons and _patients(then) != _patients(now):
        return ["slides were moved between patients"]
    return reasons


def _unmatched(slides: Mapping[str, SlideSeen], others: Mapping[str, SlideSeen]) -> dict[str, SlideSeen]:
    """Those of `slides` that have no equal among the `others`. Copies are matched one to one."""

    def key(slide: SlideSeen) -> tuple[str, ...]:
        return slide.pixels, slide.label, slide.split

    spare, unmatched = Counter(map(key, others.values())), {}
    # Of several copies, the one that has kept its name is the match.
    for name in sorted(slides, key=lambda name: name not in others or key(others[name]) != key(slides[name])):
        if spare[key(slides[name])]:
            spare[key(slides[name])] -= 1
        else:
            unmatched[name] = slides[name]
    return unmatched


def _patients(slides: Mapping[str, SlideSeen]) -> list[list[str]]:
    pixels = defaultdict(list)
    for slide in slides.values():
        pixels[slide.patient.casefold()].append(slide.pixels)
    return sorted(map(sorted, pixels.values()))
