"""The version of the study folder and the model file."""

from pathlib import Path

from napari_hcft.errors import HcftError

FORMAT = 1


def check_format(found: object, path: Path) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise HcftError(f"{path}: has format {found}, and this napari-hcft reads up to {FORMAT}. Upgrade it.")
    if found != FORMAT:
        raise HcftError(f"{path}: was not written by napari-hcft (its 'format' is not the number {FORMAT}).")
