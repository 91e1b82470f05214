import pytest
from networks import PATCHES, cosines, needs_x86, plain_features

from napari_hcft import HcftError
from napari_hcft.models.device import choose_device
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings


@pytest.fixture(scope="module")
def encoder(weights):
    return pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights)))


@needs_x86
@pytest.mark.parametrize("side", [256, 96])
def test_int8_is_close_to_float32_and_the_same_in_any_batch(encoder, weights, side):
    quantised = pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights), precision="int8"))
    extractor, patches = (
        Extractor(quantised, choose_device("cpu", "float32")),
        PATCHES[:, :side, :side].copy(),
    )
    features = extractor(patches)
    assert 0.99 < cosines(features, plain_features(encoder, patches)).min() < 0.999_999
    assert cosines(extractor(patches[2:]), features[2:]).min() > 0.9999


@needs_x86
def test_int8_is_refused_for_other_networks():
    with pytest.raises(HcftError, match="plain ResNets"):
        pretrained_encoder(EncoderSettings(name="uni", precision="int8"))
