import os
import pickle

import pytest
import timm
import torch
from networks import (
    TINY_VIT,
    save_timm_folder,
)

from napari_hcft import HcftError
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings


def test_wrong_or_hostile_weights_are_refused(weights, tmp_path):
    with pytest.raises(HcftError, match="not resnet50 weights"):
        pretrained_encoder(EncoderSettings(weights=str(weights)))

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "w.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(HcftError, match=r"w\.pt"):
        pretrained_encoder(EncoderSettings(weights=str(tmp_path / "w.pt")))
    assert not (tmp_path / "sprung").exists()


def test_a_hub_model_may_have_only_a_pytorch_file(tmp_path, monkeypatch):
    cached = tmp_path / "models--lab--vit"
    (cached / "snapshots").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit := "a" * 40)
    network = save_timm_folder(cached / "snapshots" / commit, TINY_VIT)
    (cached / "snapshots" / commit / "model.safetensors").unlink()
    torch.save(network.state_dict(), cached / "snapshots" / commit / "pytorch_model.bin")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert pretrained_encoder(EncoderSettings(name="lab/vit")).network.cls_token.equal(network.cls_token)


def test_a_description_cannot_make_timm_load_other_files(tmp_path):
    save_timm_folder(tmp_path / "vit", TINY_VIT | {"checkpoint_path": "trap.pt"})
    with pytest.raises(HcftError, match="checkpoint_path"):
        pretrained_encoder(EncoderSettings(name=str(tmp_path / "vit")))


def test_a_random_encoder_is_the_same_each_time():
    assert len({pretrained_encoder(EncoderSettings(name="resnet18-random")).key() for _ in range(2)}) == 1


def test_a_mistyped_encoder_is_named():
    with pytest.raises(HcftError, match="Did you mean 'virchow2'"):
        pretrained_encoder(EncoderSettings(name="virchov2"))


def test_a_deeper_networks_weights_are_not_cut_to_fit(tmp_path):
    torch.save(timm.create_model("resnet34").state_dict(), tmp_path / "resnet34.pt")
    with pytest.raises(HcftError, match=r"not resnet18 weights \('layer1\.2"):
        pretrained_encoder(EncoderSettings(name="resnet18", weights=str(tmp_path / "resnet34.pt")))
