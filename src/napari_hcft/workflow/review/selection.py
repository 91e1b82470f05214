"""A round's selection as far as it still holds, under the slides' ids of today."""

from dataclasses import replace

import numpy as np

from napari_hcft.errors import HcftError
from napari_hcft.store.fingerprints import Revision
from napari_hcft.store.rounds import Plan, RoundFolder
from napari_hcft.store.selection import StoredSelection, read_selection
from napari_hcft.workflow.review.erasing import erased
from napari_hcft.workflow.state import State


def current_selection(state: State, folder: RoundFolder, plan: Plan) -> StoredSelection:
    """The model's label is void once its slide has been replaced or relabelled, or its tissue erased."""
    if plan.settings.task != state.settings.task:
        raise HcftError(f"{folder.path}: was made for other classes. Redo the study from round 0.")
    stored = read_selection(folder.selection)
    patches = stored.patches
    ids = np.full(len(patches), "", object)
    squares = patches[["x", "y", "span"]].to_numpy()
    for name, rows in patches.groupby("slide").indices.items():
        then = plan.slides.get(name)
        if not then or not (slides := state.slides_that_were(name, then)):
            continue
        slide = name if name in slides else slides[0]
        now, pixels = state.version(slide), Revision.parse(then.pixels)
        if now.label == then.label and Revision.parse(now.pixels).mpp == pixels.mpp:
            ids[rows[~erased(state, slide, pixels.mask, squares[rows])]] = slide
    kept = patches.assign(slide=ids.astype(str))[ids != ""]
    return replace(stored, patches=kept.drop_duplicates(["slide", "x", "y"]))
