"""The version of the study folder and the model file."""

from pathlib import Path

from napari_hcft.errors import HcftError

FORMAT = 2


def checked_format(found: object, path: Path) -> int:
    """The format that a file says it has, if this version reads it."""
    if type(found) is not int or found < 1:
        raise HcftError(f"{path}: was not written by napari-hcft (it has no 'format' number).")
    if found > FORMAT:
        raise HcftError(f"{path}: has format {found}, and this napari-hcft reads up to {FORMAT}. Upgrade it.")
    return found
