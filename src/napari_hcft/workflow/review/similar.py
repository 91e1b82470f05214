"""Finding the patches that look most like one, from the small embeddings stored with a round's scores."""

import numpy as np
import pandas as pd

from napari_hcft.errors import HcftError
from napari_hcft.workflow.state import State


def similar_places(state: State, round: int, slide: str, x: int, y: int, count: int) -> pd.DataFrame:
    """Columns slide, x, y and span, nearest first, over every slide that the round has scored."""
    scores = state.scores(round)
    if not (own := scores.read_embedding(state.entry(slide).id)):
        raise HcftError(f"Round {round} has not scored {slide}. `hcft evaluate --all-rounds` does.")
    grid, embedding = own
    if (index := grid.patch_at(x, y)) is None:
        raise HcftError(f"{slide} has no tissue at ({x}, {y}), so there is nothing to compare.")
    query = embedding[index].copy()
    names = list(state.entries)
    found = []
    for number, name in enumerate(names):
        if not (stored := scores.read_embedding(name)):
            continue
        grid, embedding = stored
        embedding -= query
        distances = np.einsum("ij,ij->i", embedding, embedding)
        if name == slide:
            distances[index] = -1  # First, even among exact copies.
        best = np.argpartition(distances, min(count, len(grid)) - 1)[:count]
        found.append(
            np.column_stack(
                [distances[best], np.tile([number, grid.span], (len(best), 1)), grid.coords[best]]
            )
        )
    rows = np.concatenate(found)
    numbers, spans, xs, ys = rows[np.argsort(rows[:, 0], kind="stable")[:count], 1:].astype(int).T
    return pd.DataFrame({"slide": [names[number] for number in numbers], "x": xs, "y": ys, "span": spans})
