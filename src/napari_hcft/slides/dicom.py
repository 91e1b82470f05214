"""Telling apart the slides in a folder of DICOM files. A slide is a series, with a file for each level."""

import logging
from collections import defaultdict
from pathlib import Path

from napari_hcft.slides.paths import dicom_files

_SERIES_TAG = 0x0020000E


def dicom_slides(folder: Path) -> list[Path]:
    """The folder itself if it holds one slide, and otherwise the largest file of each."""
    series = defaultdict(list)
    for file in dicom_files(folder):
        if uid := _series_of_level(file):
            series[uid].append(file)
    if len(series) < 2:
        return [folder]
    return sorted(max(files, key=lambda file: file.stat().st_size) for files in series.values())


def _series_of_level(path: Path) -> str | None:
    """The series of a pyramid level. None for a label, a report, or a file that cannot be read."""
    from pydicom.filereader import read_partial  # Slow to import, and most cohorts have no DICOM.

    try:
        with path.open("rb") as file:
            header = read_partial(file, stop_when=lambda tag, *_: tag > _SERIES_TAG)
        return str(header.SeriesInstanceUID) if "VOLUME" in header.get("ImageType", ()) else None
    except Exception as error:  # A damaged header can raise almost anything.
        logging.getLogger(__name__).warning("%s: is not a DICOM file that can be read (%s).", path, error)
        return None
