"""A round's selection: a table of patches, and the two clusterings that judged them."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import pandas as pd

from napari_hcft.errors import HcftError
from napari_hcft.mining.clusters import Clustering
from napari_hcft.store.bags import creating_hdf5, open_hdf5

_TEXT_COLUMNS = ("slide", "split")


@dataclass(frozen=True)
class StoredSelection:
    patches: pd.DataFrame
    """One row per patch. `docs/reference/study-folder.md` lists the columns."""
    first: Clustering
    second: Clustering


def write_selection(path: Path, selection: StoredSelection) -> None:
    with creating_hdf5(path) as file:
        table = file.create_group("patches", track_order=True)
        for name, column in selection.patches.items():
            if name in _TEXT_COLUMNS:
                table.create_dataset(name, data=column.tolist(), dtype=h5py.string_dtype())
            else:
                table[name] = column.to_numpy()
        for group, clustering in (("first", selection.first), ("second", selection.second)):
            file.create_group(group).update(vars(clustering))


def read_selection(path: Path) -> StoredSelection:
    try:
        with open_hdf5(path) as file:
            columns = {n: (c.asstr() if n in _TEXT_COLUMNS else c)[()] for n, c in file["patches"].items()}
            first, second = (
                Clustering(**{n: a[()] for n, a in file[group].items()}) for group in ("first", "second")
            )
    except (OSError, KeyError) as error:
        raise HcftError(f"{path}: is missing or damaged. Running the study makes it again.") from error
    return StoredSelection(pd.DataFrame(columns), first, second)
