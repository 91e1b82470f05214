"""The ways to choose the patches that tune an encoder.

Each is one module, with a class `Settings` and a function `select` from training and validation bags to
their selections. A new one is also named in `METHODS`, and given a schedule in `training/tuning.py`.
"""

from types import ModuleType

from napari_hcft.mining.methods import bcl, hcft, hcft_paper, wsi_ft
from napari_hcft.settings import Method, Recipe

METHODS: dict[tuple[Recipe, Method], ModuleType] = {
    ("default", "hcft"): hcft,
    ("paper", "hcft"): hcft_paper,
    # The rivals run as their authors published them, whatever the recipe.
    ("default", "bcl"): bcl,
    ("paper", "bcl"): bcl,
    ("default", "wsi-ft"): wsi_ft,
    ("paper", "wsi-ft"): wsi_ft,
}
