"""The path that only a GPU takes. These skip without one."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scenes import make_study, scene

from napari_hcft.models.device import choose_device
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings
from napari_hcft.training.cuda_graph import GraphedLoss

pytestmark = pytest.mark.skipif(choose_device().torch_device.type == "cpu", reason="there is no GPU")


def test_overlapped_blocks_keep_their_order_and_agree_with_the_cpu(weights):
    device, encoder = (
        choose_device(),
        pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights))),
    )
    patches = np.stack([scene(400, 400, seed)[-256:, -256:] for seed in range(70)])
    expected = Extractor(encoder, choose_device("cpu", "float32"))(patches)

    def blocks():
        for rows in np.split(np.arange(70), [1, 33, 34, 66]):
            staged = device.staging(patches[rows].shape)
            staged[:] = patches[rows]
            yield rows, staged

    for rows, features in Extractor(encoder, device).stream(blocks()):
        both = map(torch.from_numpy, (features, expected[rows]))
        assert torch.cosine_similarity(*both).min() > 0.999
        assert np.linalg.norm(features[:, None] - expected, axis=2).argmin(axis=1).tolist() == rows.tolist()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only CUDA pins memory")
def test_readers_fill_pinned_memory():
    assert torch.from_numpy(choose_device().staging((2, 8, 8, 3))).is_pinned()


def test_a_model_from_the_gpu_predicts_alike_on_the_cpu(cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", cohort, weights)
    assert "CPU" not in study.run(1, device="all").rounds[1].record.device
    (prediction,) = study.model(1, device="cpu").predict(cohort / "slides" / "tumor_0.tif")
    assert prediction.scores.heatmap(1) == pytest.approx(
        study.scores("tumor_0", 1).scores.heatmap(1), abs=0.1
    )


@pytest.mark.skipif(not choose_device().has_cudnn, reason="only cuDNN fuses")
@pytest.mark.parametrize("name", ["resnet18-random", "resnet50-random"])
def test_fused_convolutions_are_used_and_agree_with_the_cpu(name, monkeypatch):
    encoder, patches = (
        pretrained_encoder(EncoderSettings(name=name)),
        scene(400, 400)[None, -256:, -256:].copy(),
    )
    expected = Extractor(encoder, choose_device("cpu", "float32"))(patches)
    monkeypatch.setattr("napari_hcft.models.extractor.fold_batch_norm", None)
    features = Extractor(encoder, choose_device())(patches)
    assert torch.cosine_similarity(*map(torch.from_numpy, (features, expected))) > 0.999


@pytest.mark.parametrize("layer", ["bn1", "layer1.0.bn1", "layer2.0.downsample.1", "layer3.1.bn2"])
def test_an_overflow_anywhere_falls_back_to_float32(layer):
    encoder = pretrained_encoder(EncoderSettings(name="resnet18-random"))
    encoder.network.get_submodule(layer).weight.data *= 1e6
    patches, extractor = scene(400, 400)[None, -256:, -256:].copy(), Extractor(encoder, choose_device())
    both = (extractor(patches), Extractor(encoder, choose_device("cpu", "float32"))(patches))
    assert torch.cosine_similarity(*map(torch.from_numpy, both)) > 0.999
    assert extractor.precision == "float32"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only CUDA has graphs")
def test_replayed_steps_learn_what_plain_ones_do():
    with choose_device().seeded(0):
        plain = torch.nn.Sequential(
            torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1)
        ).cuda()
        batches = [torch.randn(size, 8, device="cuda") for size in (5, 5, 4, 5, 4, 4)]
    twin = deepcopy(plain)
    graphed = GraphedLoss(twin, lambda batch: twin(batch).square().mean(), choose_device())
    for model, step in ((plain, lambda batch: plain(batch).square().mean().backward()), (twin, graphed)):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in batches:
            step(batch)
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(twin.state_dict(), plain.state_dict())
