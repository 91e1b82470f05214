import numpy as np
import pytest

from napari_hcft.mining.methods import bcl, wsi_ft
from napari_hcft.mining.selection import NO_VERDICT, ScoredBag
from napari_hcft.settings import Task

BINARY = Task(classes=("normal", "tumor"))


def bag(attention, probability=None, gate=None):
    both = np.log(np.c_[attention, attention])
    patch_probability = None if probability is None else np.c_[probability, probability]
    features = np.float32(attention)[:, None]
    positions, verdicts = np.zeros_like(both), np.full(len(both), NO_VERDICT)
    return ScoredBag(1, 0, positions, both, 0 * both, patch_probability, gate, verdicts, features.__getitem__)


def chosen(method, scored, settings):
    selection, _ = method.select([scored], [scored], BINARY, settings, iteration=0, seed=0)
    return dict(zip(selection.pool.patch.tolist(), selection.label.tolist(), strict=True))


def test_bcl_takes_each_slides_best_and_as_many_of_its_worst():
    assert chosen(bcl, bag(np.arange(1, 8) / 28), bcl.Settings()) == {6: 1, 5: 1, 4: 1, 0: 0, 1: 0, 2: 0}


def test_bcl_later_ranks_by_scaled_attention_times_probability():
    assert bcl.confidence(bag([0.2, 0.3, 0.6], [1, 1, 0.5]), BINARY) == pytest.approx([0, 0.25, 0.5])


def test_wsi_ft_takes_what_its_gate_lets_through():
    scored = bag([0.7, 0.2, 0.1], gate=np.array([0.1, 0.9, 0.5]))
    assert chosen(wsi_ft, scored, wsi_ft.Settings(wsi_ft_count=2)) == {1: 1, 2: 1}
