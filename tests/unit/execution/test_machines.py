import pytest

from napari_hcft.execution.machines import _only_gpu


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"CUDA_VISIBLE_DEVICES": "1"}),
        ({"CUDA_VISIBLE_DEVICES": "4,6"}, {"CUDA_VISIBLE_DEVICES": "6"}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-a1, GPU-b2"}, {"CUDA_VISIBLE_DEVICES": "GPU-b2"}),
        ({"HIP_VISIBLE_DEVICES": "2,3"}, {"HIP_VISIBLE_DEVICES": "3"}),
    ],
)
def test_a_worker_sees_only_its_own_gpu(given, expected, monkeypatch):
    monkeypatch.setattr("os.environ", given)
    assert _only_gpu("cuda:1") == expected
    assert _only_gpu("cpu") == {}
