"""TIFF, SVS, QPTIFF and OME-TIFF, decoded tile by tile with tifffile."""

from napari_hcft.slides.tiff.reader import TiffSlide

__all__ = ["TiffSlide"]
