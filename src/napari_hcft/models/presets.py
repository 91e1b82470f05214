"""The encoders known by name. `docs/how-to/encoders.md` says what each was checked against."""

from dataclasses import dataclass
from typing import Any

from napari_hcft.specs import EncoderSpec


@dataclass(frozen=True)
class Preset:
    spec: EncoderSpec
    repository: str = ""
    """On the Hugging Face hub. Without one, the weights are random or must be given."""
    gated: bool = False
    random: bool = False
    published_by: str = ""


def _vit(architecture: str, arguments: dict[str, Any], **options: Any) -> EncoderSpec:
    return EncoderSpec(
        architecture=architecture,
        arguments={"img_size": 224, "init_values": 1e-5} | arguments,
        side=224,
        **options,
    )


_RESNET50 = EncoderSpec(architecture="resnet50", drops_last_stage=True)
_RESNET18 = EncoderSpec(architecture="resnet18")
_LUNIT = _RESNET50.model_copy(
    update={"mean": (0.7032, 0.5361, 0.6610), "deviation": (0.2172, 0.2608, 0.2072)}
)
_UNI2 = {
    "patch_size": 14,
    "depth": 24,
    "num_heads": 24,
    "embed_dim": 1536,
    "mlp_ratio": 2.66667 * 2,
    "no_embed_class": True,
    "reg_tokens": 8,
}

PRESETS = {
    "resnet50": Preset(_RESNET50, "timm/resnet50.tv_in1k"),
    "resnet18": Preset(_RESNET18, "timm/resnet18.tv_in1k"),
    "resnet50-random": Preset(_RESNET50, random=True),
    "resnet18-random": Preset(_RESNET18, random=True),
    "resnet50-swav": Preset(_RESNET50, published_by="facebookresearch/swav"),
    "resnet50-lunit": Preset(_LUNIT, published_by="lunit-io/benchmark-ssl-pathology"),
    "uni": Preset(_vit("vit_large_patch16_224", {}), "MahmoodLab/UNI", gated=True),
    "uni2-h": Preset(_vit("vit_giant_patch14_224", _UNI2, swiglu=True), "MahmoodLab/UNI2-h", gated=True),
    "virchow2": Preset(
        _vit(
            "vit_huge_patch14_224",
            {"reg_tokens": 4, "mlp_ratio": 5.3375},
            swiglu=True,
            appends_mean_token=True,
            bicubic=True,
        ),
        "paige-ai/Virchow2",
        gated=True,
    ),
    "h-optimus-0": Preset(
        _vit(
            "vit_giant_patch14_reg4_dinov2",
            {},
            mean=(0.707223, 0.578729, 0.703617),
            deviation=(0.211883, 0.230117, 0.177517),
        ),
        "bioptimus/H-optimus-0",
        gated=True,
    ),
    "prov-gigapath": Preset(
        _vit("vit_giant_patch14_dinov2", {"patch_size": 16, "mlp_ratio": 5.33334}, margin=16, bicubic=True),
        "prov-gigapath/prov-gigapath",
        gated=True,
    ),
}
