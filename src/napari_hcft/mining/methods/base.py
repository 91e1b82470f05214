"""What every selection method's settings have in common."""

from napari_hcft.settings import Method, Section


class MethodSettings(Section):
    method: Method = "hcft"
    """How to choose the patches that tune the encoder: HC-FT, or a method that it was compared with."""

    def quota(self, patch_count: int, iteration: int) -> int:
        """The most patches of a slide that take its label, after `iteration` fine-tunings."""
        raise NotImplementedError
