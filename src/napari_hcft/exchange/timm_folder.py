"""An encoder as a folder that `timm.create_model("local-dir:FOLDER", pretrained=True)` loads."""

import json
import logging
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from napari_hcft.errors import HcftError
from napari_hcft.files import write_text, writing
from napari_hcft.specs import SPEC_KEY, ModelSpec
from napari_hcft.store.model_file import read_model_weights, read_spec


def write_encoder(folder: Path, model: Path) -> None:
    """That of a model file."""
    spec = read_spec(model)
    if spec.encoder.imported_from:
        raise HcftError(f"{model}: was made from imported features, so it has no encoder.")
    if spec.encoder.swiglu:
        logging.getLogger(__name__).warning(
            "timm needs mlp_layer=SwiGLUPacked and act_layer=SiLU to build this encoder, as for the original."
        )
    with writing(folder / "model.safetensors") as temporary:
        temporary.write_bytes(save(dict(read_model_weights(model, "encoder.network.")), {"format": "pt"}))
    write_text(folder / "config.json", json.dumps(_config(spec), indent=2))


def _config(spec: ModelSpec) -> dict[str, Any]:
    encoder, arguments = spec.encoder, dict(spec.encoder.arguments)
    if encoder.drops_last_stage:  # Only ResNet-50 does. A stage without blocks passes its input on.
        arguments |= {"layers": (3, 4, 6, 0), "channels": (64, 128, 256, 256)}
    side = encoder.input_side(spec.patches.size)
    return {
        "architecture": encoder.architecture,
        "num_classes": 0,
        "model_args": arguments,
        "pretrained_cfg": {
            "input_size": (3, side, side),
            "fixed_input_size": encoder.side is not None,
            "interpolation": "bicubic" if encoder.bicubic else "bilinear",
            "crop_pct": side / (side + 2 * encoder.margin),
            "crop_mode": "center",
            "mean": encoder.mean,
            "std": encoder.deviation,
            "num_classes": 0,
        },
        "patches": {"mpp": spec.patches.mpp, "size": spec.patches.size},
        SPEC_KEY: encoder.model_dump(exclude={"int8"}),
    }
