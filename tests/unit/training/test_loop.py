import pytest
import torch
from networks import CPU

from napari_hcft import HcftError
from napari_hcft.models.device import choose_device
from napari_hcft.models.heads import HEADS
from napari_hcft.models.training_config import TrainingConfig
from napari_hcft.progress import Stage, silent
from napari_hcft.settings import HeadSettings
from napari_hcft.training import loop


def trained(tmp_path, config, validation_losses, aucs=None):
    """How many epochs ran, and whose weights were kept. Each epoch adds 1 to the weight."""
    model, seen = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(model.weight)

    def losses():
        model.weight.data += 1
        yield torch.zeros(())

    def validation_loss(epoch):
        seen.append(epoch)
        return validation_losses[min(epoch, len(validation_losses) - 1)]

    auc = aucs and (lambda: aucs[seen[-1]])
    plan = loop.TrainingPlan(Stage.HEAD, model, config, [], 1, losses, validation_loss, auc)
    epochs = loop.train(plan, loop.TrainingContext(CPU, (0,), tmp_path / "checkpoint", silent))
    return len(epochs), round(model.weight.item())


def test_averaging_keeps_the_mean_of_an_epochs_weights(tmp_path):
    weight = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(weight.weight)
    config = TrainingConfig(learning_rate=1, weight_decay=0, max_epochs=2, averaged=True)
    optimizers = [loop.ScheduledOptimizer(weight.parameters(), config)]

    def losses():  # Each step of Adam then adds 1.
        return (-weight.weight.sum() for _ in range(3))

    plan = loop.TrainingPlan(
        Stage.HEAD, weight, config, optimizers, 3, losses, lambda _: -weight.weight.item()
    )
    epochs = loop.train(plan, loop.TrainingContext(choose_device("cpu"), (0,), tmp_path / "unused", silent))
    assert [-epoch.validation_loss for epoch in epochs] == pytest.approx([2, 5])
    assert weight.weight.item() == pytest.approx(5)


def test_the_papers_patience_starts_anew_when_the_rate_drops(tmp_path):
    paper, stalled = TrainingConfig(), [3, 2, 1, 5]
    assert [paper.schedule(0, stalled + [5] * more) for more in (5, 6)] == [1, 0.1]
    assert trained(tmp_path, paper, stalled) == (3 + 7 + 20, 3)
    assert trained(tmp_path, paper, [*stalled, *[5] * 24, 0.5, 5]) == (29 + 20, 29)


def test_patience_is_not_lengthened_where_it_was_set_or_the_rate_never_drops(tmp_path):
    assert trained(tmp_path, TrainingConfig().overridden_by(HeadSettings(patience=10)), [3, 2, 1, 5]) == (
        13,
        3,
    )
    assert trained(tmp_path, HEADS["clam-sb"].training_config, [3, 2, 1, 5]) == (23, 3)


def test_an_auc_chooses_the_epoch_and_the_loss_breaks_ties(tmp_path):
    assert trained(tmp_path, TrainingConfig(max_epochs=4), [1, 4, 3, 2], [0.5, 0.9, 0.9, 0.8]) == (4, 3)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_names_the_setting_to_lower(error, tmp_path):
    def losses():
        raise error

    plan = loop.TrainingPlan(Stage.HEAD, torch.nn.Linear(1, 1), TrainingConfig(), [], 1, losses, float)
    with pytest.raises(HcftError, match=r"Lower head\.max_patches"):
        loop.train(plan, loop.TrainingContext(CPU, (0,), tmp_path / "checkpoint", silent))
