"""Slide files as scanners and converters write them, with known content."""

import io
import struct

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageCms
from scenes import scene, shrunk

SCENE = scene()
OME_MPP = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
TILED = {"tile": (64, 64), "photometric": "rgb"}


def whole(slide, level=0):
    return slide.read_region(0, 0, slide.levels[level].width, slide.levels[level].height, level=level)


def difference(pixels, expected):
    return np.abs(pixels.astype(int) - expected).mean()


def as_ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def resolution(x_mpp, y_mpp=None):
    return {"resolution": (1e4 / x_mpp, 1e4 / (y_mpp or x_mpp)), "resolutionunit": "CENTIMETER"}


def leave_out_tiles(path, page, tiles):
    with tifffile.TiffFile(path, mode="r+b") as file:
        tag = file.pages[page].tags["TileByteCounts"]
        tag.overwrite([0 if index in tiles else size for index, size in enumerate(tag.value)])


def write_ome(path, *scenes, metadata=OME_MPP, **options):
    """Each scene with its pyramid in SubIFDs."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for pixels in scenes:
            file.write(pixels, subifds=1, metadata=metadata, **TILED | options)
            file.write(shrunk(pixels, 4), subfiletype=1, **TILED | options)
    return path


def write_philips(path, pixels):
    """Every level is padded to whole tiles, so that only the description gives its scale."""

    def attribute(name, content, kind="IString"):
        return f'<Attribute Name="{name}" PMSVR="{kind}">{content}</Attribute>'

    def objects(name, kind, *contents):
        items = "".join(f'<DataObject ObjectType="{kind}">{content}</DataObject>' for content in contents)
        return attribute(name, f"<Array>{items}</Array>", "IDataObjectArray")

    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{mm}" "{mm}"', "IDoubleArray") for mm in (0.0005, 0.002)]
    levels = objects("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", *spacings)
    image = objects(
        "PIM_DP_SCANNED_IMAGES",
        "DPScannedImage",
        attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0] + levels,
    )
    with tifffile.TiffWriter(path) as file:
        options = {"tile": (128, 128), "compression": "jpeg", "software": "Philips DP v1.0", "metadata": None}
        file.write(
            pixels, description=f'<DataObject ObjectType="DPUfsImport">{image}</DataObject>', **options
        )
        file.write(np.pad(shrunk(pixels, 4), ((0, 3), (0, 81), (0, 0))), subfiletype=1, **options)
    return path


def write_like_libvips(path, pixels, *, spoil_levels=True):
    """JPEG 2000 tiles that hold YCbCr, under a photometric tag that says RGB.

    libvips 8.18 converts each further level once more.
    """

    def tiles(level):
        padded = np.pad(level, ((0, 63), (0, 63), (0, 0)), "edge")
        for y in range(0, level.shape[0], 64):
            for x in range(0, level.shape[1], 64):
                yield imagecodecs.jpeg2k_encode(padded[y : y + 64, x : x + 64].copy(), codecformat="j2k")

    base = as_ycbcr(pixels)
    half = as_ycbcr(shrunk(base, 2)) if spoil_levels else shrunk(base, 2)
    options = TILED | resolution(0.5) | {"dtype": "u1", "compression": 33004, "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(tiles(base), shape=base.shape, **options)
        file.write(tiles(half), shape=half.shape, subfiletype=1, **options)
    return path


def write_dicom(path, pixels, series, mpp=0.5, kind="VOLUME", profile=None):
    """One level of a slide, as a single uncompressed tile."""
    from pydicom import Dataset, FileMetaDataset, uid

    def dataset(**values):
        made = Dataset()
        made.update(values)
        return made

    height, width = pixels.shape[:2]
    measures = dataset(PixelMeasuresSequence=[dataset(PixelSpacing=[mpp / 1000] * 2)])
    level = dataset(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[path.name]),
        SeriesInstanceUID=f"1.2.3.{series}",
        ImageType=["ORIGINAL", "PRIMARY", kind, "NONE"],
        DimensionOrganizationType="TILED_FULL",
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        NumberOfFrames=1,
        Rows=height,
        Columns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixFocalPlanes=1,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        OpticalPathSequence=[dataset(ICCProfile=profile) if profile else dataset()],
        SharedFunctionalGroupsSequence=[measures],
        PixelData=pixels.tobytes(),
    )
    level.file_meta = FileMetaDataset()
    level.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    level.save_as(path, enforce_file_format=True)
    return path


def profile_that_swaps_red_and_blue():
    """sRGB with two primaries exchanged, so that what it shows is known without a colour engine."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    (count,) = struct.unpack_from(">I", profile, 128)
    table = bytes(profile[132 : 132 + 12 * count])
    red, blue = (132 + table.index(name) for name in (b"rXYZ", b"bXYZ"))
    profile[red : red + 4], profile[blue : blue + 4] = b"bXYZ", b"rXYZ"
    return ImageCms.ImageCmsProfile(io.BytesIO(profile)).tobytes()
