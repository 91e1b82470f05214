import pytest
import torch
from networks import spell_out_cudnn

from napari_hcft.models.kernels.cudnn import CudnnResNet, suits_cudnn
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings


@pytest.mark.parametrize("name", ["resnet18-random", "resnet50-random"])
def test_the_chain_of_fused_convolutions_is_the_same_network(name, monkeypatch):
    spell_out_cudnn(monkeypatch)
    network, images = pretrained_encoder(EncoderSettings(name=name)).network, torch.randn(2, 3, 48, 48)
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.bias.data = torch.linspace(-1, 1, len(norm.bias))
    with torch.inference_mode():
        torch.testing.assert_close(
            CudnnResNet(network, torch.float32)(images), network(images), rtol=1e-3, atol=1e-2
        )


def test_only_a_network_that_cannot_overflow_is_fused():
    encoder = pretrained_encoder(EncoderSettings(name="resnet18-random"))
    assert suits_cudnn(encoder)
    encoder.network.layer2[0].bn1.bias.data[0] = 1e4
    assert not suits_cudnn(encoder)
