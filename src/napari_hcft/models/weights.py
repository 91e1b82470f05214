"""Getting a pretrained encoder from the hub, a folder or a file, without ever running code from any."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import timm
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from napari_hcft.errors import HcftError, did_you_mean
from napari_hcft.models.device import choose_device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.kernels.int8 import check_quantisable
from napari_hcft.models.presets import PRESETS, Preset
from napari_hcft.settings import EncoderSettings, validated
from napari_hcft.specs import SPEC_KEY, EncoderSpec

_FILES = ("model.safetensors", "pytorch_model.bin")
# Where training scripts, and our own model files, keep the encoder.
_PREFIXES = ("", "module.", "encoder.network.", "backbone.", "model.")


def find_preset(settings: EncoderSettings) -> Preset:
    """A preset, a model file's encoder, or a timm model in a folder or on the hub."""
    preset = _named(settings)
    if settings.precision != "int8":
        return preset
    check_quantisable(preset.spec)
    return replace(preset, spec=preset.spec.model_copy(update={"int8": True}))


def _named(settings: EncoderSettings) -> Preset:
    name = settings.name
    if settings.imported_width:
        return Preset(
            EncoderSpec(
                architecture="imported",
                imported_from=name,
                imported_width=settings.imported_width,
                imported_microns=settings.imported_microns,
            ),
            random=True,
        )
    if name in PRESETS:
        return PRESETS[name]
    if Path(name).is_file():
        return Preset(_of_model_file(Path(name)))
    if (Path(name) / "config.json").is_file():
        return Preset(_described(Path(name) / "config.json"))
    repository = repository_of(name)
    return Preset(_described(_from_hub(repository, ["config.json"])), repository)


def repository_of(name: str) -> str:
    """Where on the hub to find an encoder that is no preset and no folder. This needs no network."""
    repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if Path(name).is_absolute():
        raise HcftError(f"{name}: is no model file, and no folder with a timm model's config.json.")
    if "/" not in repository:
        if not timm.is_model(repository):
            raise HcftError(f"There is no encoder '{name}', here or in timm.{did_you_mean(name, PRESETS)}")
        try:
            tag = getattr(timm.models.get_pretrained_cfg(repository), "hf_hub_id", None)
        except RuntimeError as error:
            raise HcftError(f"There is no encoder '{name}' in timm: {error}") from error
        return tag or f"timm/{repository}"
    return repository


def pretrained_encoder(settings: EncoderSettings) -> Encoder:
    preset = find_preset(settings)
    path = _weights_file(preset, settings)
    with choose_device("cpu").seeded(0):
        encoder = Encoder(preset.spec)
    if path:
        _load(encoder, _read(path), path, settings.name)
    else:  # timm starts each block switched off, which suits training but leaves little of a frozen network.
        for module in encoder.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_parameters()
    return encoder.eval()


def _weights_file(preset: Preset, settings: EncoderSettings) -> Path | None:
    if settings.weights:
        return Path(settings.weights)
    if preset.repository:
        return _from_hub(preset.repository, _FILES, preset.gated)
    if preset.published_by:
        raise HcftError(
            f"Get {settings.name} from github.com/{preset.published_by}, and give it with --weights."
        )
    if not preset.random and Path(settings.name).is_file():
        return Path(settings.name)
    files = [Path(settings.name) / name for name in _FILES]
    return None if preset.random else next(filter(Path.exists, files), files[0])


def _from_hub(repository: str, files: Sequence[str], gated: bool = False) -> Path:
    """The first of `files` that the repository has. The network is used only the first time."""
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    for file in files:
        with suppress(FileNotFoundError, ValueError):
            return Path(huggingface_hub.hf_hub_download(repository, file, local_files_only=True))
    try:
        file = next((file for file in files[:-1] if huggingface_hub.file_exists(repository, file)), files[-1])
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # The hub passes on its HTTP client's errors, which vary by version.
        page = f"https://huggingface.co/{repository}"
        access = f"It is gated: request access at {page}, then run `hf auth login`. "
        raise HcftError(
            f"{repository} could not be downloaded ({type(error).__name__}). "
            + access * (gated or isinstance(error, huggingface_hub.errors.GatedRepoError))
            + f"Without internet, save its weights from {page} elsewhere, and give them with --weights."
        ) from error


def _described(path: Path) -> EncoderSpec:
    try:
        config = json.loads(path.read_bytes())
        if SPEC_KEY in config:  # We exported it.
            return validated(EncoderSpec, config[SPEC_KEY], path)
        inputs, arguments = config["pretrained_cfg"], config.get("model_args", {})
        values = {
            "architecture": config["architecture"],
            "arguments": {name: value for name, value in arguments.items() if name != "num_classes"},
            "mean": inputs["mean"],
            "deviation": inputs["std"],
            "bicubic": inputs.get("interpolation") == "bicubic",
            "side": inputs["input_size"][-1] if inputs.get("fixed_input_size") else None,
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HcftError(f"{path}: does not describe a timm model ({error!r}).") from error
    return validated(EncoderSpec, values, path)


def _of_model_file(path: Path) -> EncoderSpec:
    try:
        with safe_open(path, "numpy") as file:
            values = json.loads((file.metadata() or {})[SPEC_KEY])["encoder"] | {"int8": False}
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise HcftError(
            f"{path}: is not a napari-hcft model file. Name its encoder, and give the file with --weights."
        ) from error
    if values.get("imported_from"):
        raise HcftError(f"{path}: was made from imported features, so it has no encoder.")
    return validated(EncoderSpec, values, path)


def _read(path: Path) -> Mapping[str, torch.Tensor]:
    if not path.is_file():
        raise HcftError(f"{path}: no such weights file.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
        return dict(content.get("state_dict", content))
    except Exception as error:  # Unpickling a damaged file can raise almost anything.
        raise HcftError(f"{path}: is not a safetensors file or a plain PyTorch state dictionary.") from error


def _load(encoder: Encoder, weights: Mapping[str, torch.Tensor], path: Path, title: str) -> None:
    own = encoder.network.state_dict()
    prefix = next((prefix for prefix in _PREFIXES if prefix + next(iter(own)) in weights), "")
    for name, tensor in own.items():
        given = weights.get(prefix + name)
        # The counters are not weights, and older files lack them.
        if getattr(given, "shape", None) != tensor.shape and "num_batches_tracked" not in name:
            raise HcftError(f"{path}: these are not {title} weights ('{name}' is missing or differs).")
    stacks = {name.split(".")[0] for name in own}
    for name in (name.removeprefix(prefix) for name in weights if name.startswith(prefix)):
        # A deeper network of the same family has all our weights, and more blocks.
        if (
            (block := re.match(r"(\w+)\.\d+\.", name))
            and block[1] in stacks
            and not any(ours.startswith(block[0]) for ours in own)
        ):
            raise HcftError(f"{path}: these are not {title} weights ('{name}' is not part of it).")
    encoder.network.load_state_dict(
        {name: weights.get(prefix + name, tensor) for name, tensor in own.items()}
    )
