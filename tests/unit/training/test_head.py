import numpy as np
import pytest
import torch
from networks import fitted, planted_bags

from napari_hcft.models.device import Device
from napari_hcft.training.head import LabelledBag


def test_training_stops_early_and_keeps_its_best_epoch(tmp_path):
    validation = planted_bags(10, 1, shuffle_labels=True)
    head, fit = fitted(tmp_path, planted_bags(20, 0, shuffle_labels=True), validation, patience=3)
    losses = [epoch.validation_loss for epoch in fit.epochs]
    assert len(losses) == np.argmin(losses) + 1 + 3
    kept = np.mean([head.loss(head(torch.from_numpy(b.read_features())), b.label).item() for b in validation])
    assert kept == pytest.approx(min(losses), rel=1e-3)


def test_training_leaves_the_callers_random_state_alone(tmp_path):
    before = torch.get_rng_state()
    fitted(tmp_path, planted_bags(4, 0), planted_bags(2, 1), max_epochs=1)
    assert torch.equal(before, torch.get_rng_state())


def test_bags_that_fit_on_the_device_are_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "spare_bytes", 2.5 * 20 * 16 * 4)
    reads = []
    bags = [
        LabelledBag(b.label, lambda b=b: reads.append(b) or b.read_features()) for b in planted_bags(4, 0)
    ]
    fitted(tmp_path, bags[:3], bags[3:], max_epochs=3)
    assert sorted(map(reads.count, set(reads))) == [1, 1, 3, 3]


@pytest.mark.parametrize(("name", "epochs"), [("abmil", 100), ("dsmil", 40), ("dtfd", 200)])
def test_cdne_trains_for_its_authors_epochs_whatever_the_patience(name, epochs, tmp_path):
    def report(progress):
        raise StopIteration(progress.total)

    with pytest.raises(StopIteration, match=f"^{epochs}$"):
        fitted(
            tmp_path, planted_bags(2, 0), planted_bags(2, 1), report, name=name, auxiliary="cdne", patience=1
        )


def test_cdne_keeps_the_epoch_with_the_best_validation_auc(tmp_path, monkeypatch):
    aucs = iter([0.5, 0.9, 0.7, 0.6, 0.8])
    monkeypatch.setattr("napari_hcft.training.head.mean_auc", lambda *_: next(aucs))
    validation = planted_bags(4, 1)
    head, fit = fitted(tmp_path, planted_bags(6, 0), validation, auxiliary="cdne", max_epochs=5, patience=1)
    losses = [epoch.validation_loss for epoch in fit.epochs]
    kept = np.mean([head.loss(head(torch.from_numpy(b.read_features())), b.label).item() for b in validation])
    assert (len(losses), np.argmin(losses)) == (5, 4)
    assert kept == pytest.approx(losses[1], rel=1e-4)
