"""Finding out whom an encoder has learnt from, when its weights are a round's model file."""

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
    path = Path(weights).resolve()
    with suppress(HcftError):  # Most weights are not a model of ours.
        if not read_spec(path).tunings:
            return None
        own = StudyFolder(state.config.shares_with or state.folder.path).rounds()
        beside = [RoundFolder(path.parent, int(path.parent.name))] if path.parent.name.isdecimal() else []
        for folder in (*beside, *own):
            if folder.model.is_file() and fingerprint(folder.model) == fingerprint(path):
                return folder.find_record()
    return None
