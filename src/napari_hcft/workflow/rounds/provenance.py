"""Finding out whom a model file, or the encoder in it, has learnt from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from napari_hcft.errors import HcftError
from napari_hcft.slides.opening import fingerprint
from napari_hcft.store.folder import StudyFolder
from napari_hcft.store.model_file import read_spec
from napari_hcft.store.rounds import Record, RoundFolder
from napari_hcft.workflow.state import State


def round_that_tuned(state: State, weights: str | None) -> Record | None:
    """The round that the file lies in, or the one of this study that it is a copy of."""
    if not weights:
        return None
    with suppress(HcftError):  # Most weights are not a model of ours.
        if read_spec(Path(weights)).tunings:
            study = StudyFolder(state.config.shares_with or state.folder.path)
            return round_of(Path(weights), study.rounds())
    return None


def round_of(model: Path, others: Sequence[RoundFolder] = ()) -> Record | None:
    """The round that a model file lies in, or the one of the `others` that it is a copy of."""
    model = model.resolve()
    beside = [RoundFolder(model.parent, int(model.parent.name))] if model.parent.name.isdecimal() else []
    for folder in (*beside, *others):
        if folder.model.is_file() and fingerprint(folder.model) == fingerprint(model):
            return folder.find_record()
    return None
