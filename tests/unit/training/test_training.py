import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch

from napari_hcft.models.auxiliary import AuxiliaryLoss, Cdne, DivDis, PseudoLabel
from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.heads import HEADS, transmil
from napari_hcft.models.heads.base import Dropout
from napari_hcft.models.training_config import TrainingConfig
from napari_hcft.progress import Stage, silent
from napari_hcft.settings import HeadName, HeadSettings, Task
from napari_hcft.training import loop
from napari_hcft.training.augment import GENTLE, STAINS, STRONG, Augmentation
from napari_hcft.training.head import LabelledBag, fit_head

BINARY = Task(classes=("normal", "tumor"))
GRADES = Task(classes=("benign", "atypical", "malignant"))
SUBTYPES = Task(classes=("a", "b", "c"), kind="subtypes")


def planted_bags(count, seed, shuffle_labels=False):
    """In bags of class 1, the first three patches stand out."""
    rng, bags = np.random.default_rng(seed), []
    for index in range(count):
        features = rng.random((20, 16), np.float32) - 0.5
        features[:3, :4] += 3 * (index % 2)
        bags.append(LabelledBag(int(rng.integers(2)) if shuffle_labels else index % 2, lambda f=features: f))
    return bags


def fitted(tmp_path, training, validation, report=silent, **settings):
    device, chosen = choose_device(), HeadSettings(**settings)
    with device.seeded(0):
        head = HEADS[chosen.network](16, BINARY)
    # With so few weights, a random start can turn this head from the signal for good.
    if chosen.name == "abmil-bcl":
        head.classify.weight.data.zero_()
        head.attend[-1].weight.data.zero_()
    fit = fit_head(
        head,
        training,
        validation,
        chosen,
        loop.TrainingContext(device, (0,), tmp_path / "checkpoint", report),
    )
    return head.cpu().eval(), fit


def test_every_name_has_a_head():
    assert set(HEADS) == set(get_args(HeadName))


@pytest.mark.parametrize(
    ("name", "count"),
    {
        **dict.fromkeys(("mean", "max"), 525_826),
        "abmil-plain": 591_619,
        "abmil": 657_283,
        "clam-sb": 790_791,
        "clam-mb": 791_048,
        "dsmil": 153_860,
        "transmil": 2_672_146,
        **dict.fromkeys(("dtfd", "dtfd-maxs", "dtfd-maxmins"), 789_254),
        "acmil": 662_417,
    }.items(),
)
def test_heads_have_their_published_sizes(name, count):
    assert sum(parameter.numel() for parameter in HEADS[name](1024, BINARY).parameters()) == count


@pytest.mark.parametrize("name", HEADS)
def test_a_head_learns_a_planted_signal_and_points_at_it(name, tmp_path):
    budget = {"max_epochs": 8} if name == "transmil" else {"max_epochs": 25, "learning_rate": 3e-3}
    head, _ = fitted(tmp_path, planted_bags(30, 0), planted_bags(4, 1), name=name, **budget)
    for bag in planted_bags(6, 2):
        output = head(torch.from_numpy(bag.read_features()))
        assert output.slide_logits.argmax() == bag.label
        # TransMIL's classifier is trained on the class token alone, so only its attention need point.
        scores = output.log_attention if name == "transmil" else output.patch_logits.log_softmax(1)
        assert not bag.label or scores[:, 1].argmax() < 3


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("count", [1, 2, 11])
def test_tiny_bags_train_and_answer_in_the_common_shape(name, count):
    head = HEADS[name](16, SUBTYPES)
    output = head(torch.randn(count, 16))
    head.loss(output, 2).backward()
    assert torch.cat([p.grad.flatten() for p in head.parameters() if p.grad is not None]).isfinite().all()
    assert output.slide_logits.shape == (3,)
    assert output.patch_logits.shape == (count, 3)
    assert output.hidden.shape == (count, head.hidden_width)
    assert output.log_attention.exp().sum(0).tolist() == pytest.approx([1, 1, 1], abs=1e-4)


HUGE_BAG = """
import resource, sys, torch, numpy as np
from pathlib import Path
from napari_hcft.models.device import choose_device
from napari_hcft.models.heads import HEADS
from napari_hcft.settings import HeadSettings, Task
from napari_hcft.training.head import LabelledBag, fit_head
from napari_hcft.training.loop import TrainingContext

features = np.random.default_rng(0).random((400_000, 32), np.float32)
bags = [LabelledBag(1, lambda: features)]
for name, kind in HEADS.items():
    context = TrainingContext(choose_device("cpu"), (0,), Path(sys.argv[1]) / name, id)
    fit_head(kind(32, Task(classes=("a", "b"))), bags, bags, HeadSettings(max_epochs=1), context)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's measure of peak memory")
def test_every_head_takes_400_000_patches_in_bounded_memory(tmp_path):
    command = [sys.executable, "-c", HUGE_BAG, tmp_path]
    assert float(subprocess.run(command, capture_output=True, text=True, check=True).stdout) < 7  # Gigabytes.


def test_transmil_gives_the_same_one_attention_head_at_a_time(monkeypatch):
    head, features = HEADS["transmil"](16, BINARY).eval(), torch.randn(300, 16)
    together = head(features).patch_logits
    monkeypatch.setattr(transmil, "_LONG_BAG", 10)
    assert torch.allclose(head(features).patch_logits, together, atol=1e-4)


def test_nystrom_attention_is_exact_where_landmarks_lose_nothing():
    with choose_device("cpu").seeded(0):
        places = 1.5 * torch.randn(1, 1, 256, 64).repeat_interleave(2, dim=2)
        values = torch.randn(1, 1, 512, 64)
    exact = (places @ places.mT / 8).softmax(-1) @ values
    assert torch.allclose(transmil.nystrom_attention(places, places, values), exact, atol=1e-3)


def test_the_pseudo_inverse_inverts():
    matrix = (5 * torch.eye(8) + torch.linspace(0, 1, 64).view(8, 8)).softmax(-1)
    assert torch.allclose(transmil.pseudo_inverse(matrix) @ matrix, torch.eye(8), atol=1e-4)


def test_dtfds_second_tier_trains_only_itself():
    head = HEADS["dtfd"](16, BINARY)
    head(torch.randn(20, 16)).slide_logits[0].backward()
    assert {name.split(".")[0] for name, p in head.named_parameters() if p.grad is not None} == {
        "second_tier"
    }


def test_the_cdne_example():
    cdne = Cdne(2, HeadSettings(), embedding=2)
    cdne.embed.weight.data, cdne.negative_spread.data = torch.eye(2), torch.ones(2)
    embedded = torch.tensor([[1.0, 1], [3, 2], [3, 2]])
    assert cdne.negative(embedded).item() == pytest.approx(15.5)
    assert cdne.positive(embedded).item() == pytest.approx(0.75)
    cdne.positive(embedded).backward()
    assert (cdne.centre.grad, cdne.negative_spread.grad) == (None, None)


@pytest.mark.parametrize(("task", "taught"), [(GRADES, [[0, 1], [0, 1], [1]]), (SUBTYPES, [[0, 1, 2]] * 3)])
def test_a_branch_skips_slides_that_may_or_may_not_hold_its_class(task, taught):
    for label, expected in enumerate(taught):
        loss = AuxiliaryLoss(4, task, HeadSettings(auxiliary="cdne"))
        loss(torch.randn(5, 4), label).backward()
        assert [i for i, branch in enumerate(loss.cdne) if branch.embed.weight.grad is not None] == expected
        assert loss(torch.randn(1, 4), label) == 0


def test_the_comparison_losses():
    divdis, pseudo = DivDis(2, HeadSettings()), PseudoLabel(1, HeadSettings())
    for branch in (divdis, pseudo):
        branch.logits.weight.data = torch.eye(branch.count)
        branch.logits.bias.data.zero_()
    assert divdis.positive(torch.tensor([[30.0, 30], [-30, -30]])).item() == pytest.approx(
        np.log(2), abs=1e-5
    )
    assert divdis.positive(30 * torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])).item() == pytest.approx(
        0, abs=1e-5
    )
    assert divdis.negative(torch.zeros(3, 2)).item() == pytest.approx(np.log(2))
    assert pseudo.positive(-torch.arange(10.0)[:, None]).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize("name", ["abmil", "dsmil", "dtfd"])
def test_cdne_packs_normal_slides_tighter_than_positive_ones(name, tmp_path):
    _, fit = fitted(
        tmp_path,
        planted_bags(30, 0),
        planted_bags(6, 1),
        name=name,
        auxiliary="cdne",
        max_epochs=12,
        learning_rate=3e-3,
    )
    spread = fit.diagnostics["spread"][:, :, 0]
    first, last = spread[0], spread[~np.isnan(spread[:, 0])][-1]
    assert last[::2].max() < min(last[1::2].min(), first[::2].min())


@pytest.mark.parametrize(
    "settings", [{"name": "transmil"}, {"averaged": True}, {"name": "acmil", "auxiliary": "cdne"}]
)
def test_training_resumes_exactly(settings, tmp_path, monkeypatch):
    bags = planted_bags(6, 0), planted_bags(2, 1)
    whole, _ = fitted(tmp_path / "a", *bags, max_epochs=3, **settings)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        fitted(tmp_path, *bags, report=lambda progress: 1 / (progress.done < 1.5), max_epochs=3, **settings)
    resumed, _ = fitted(tmp_path, *bags, max_epochs=3, **settings)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))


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


@pytest.mark.parametrize("augment", [STRONG, GENTLE, STAINS])
def test_each_patch_is_augmented_in_its_own_way_and_never_blackened(augment):
    images = torch.linspace(0.5, 0.8, 16).expand(8, 3, 16, 16)
    with choose_device("cpu").seeded(0):
        changed = augment(images)
    assert len(changed.flatten(1).unique(dim=0)) == 8
    assert changed.min() > 0.1
    assert changed.max() <= 1


@pytest.mark.parametrize("name", HEADS)
def test_a_large_bag_learns_alike_in_bfloat16(name, tmp_path):
    features = np.random.default_rng(0).standard_normal((600, 16), np.float32)
    bags, losses = [LabelledBag(1, lambda: features)] * 2, []
    for dtype in (torch.float32, torch.bfloat16):
        device = Device(torch.device("cpu"), dtype)
        with device.seeded(0):
            head = HEADS[name](16, BINARY)
        settings = HeadSettings(max_epochs=1, auxiliary="none" if name == "abmil-bcl" else "cdne")
        fit = fit_head(
            head, bags, bags, settings, loop.TrainingContext(device, (0,), tmp_path / "unused", silent)
        )
        losses.append(fit.epochs[0].validation_loss)
    assert losses[1] == pytest.approx(losses[0], abs=0.1)


def test_the_quick_dropout_drops_its_share_and_keeps_the_mean():
    kept = Dropout(0.25)(torch.ones(2000, 64, dtype=torch.bfloat16)).float()
    assert (kept == 0).float().mean(0).tolist() == pytest.approx([0.25] * 64, abs=0.05)
    assert kept.mean().item() == pytest.approx(1, abs=0.02)


def test_bags_that_fit_on_the_device_are_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "spare_bytes", 2.5 * 20 * 16 * 4)
    reads = []
    bags = [
        LabelledBag(b.label, lambda b=b: reads.append(b) or b.read_features()) for b in planted_bags(4, 0)
    ]
    fitted(tmp_path, bags[:3], bags[3:], max_epochs=3)
    assert sorted(map(reads.count, set(reads))) == [1, 1, 3, 3]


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


def test_stain_jitter_changes_tissue_and_leaves_glass_white():
    images = torch.ones(8, 3, 4, 4)
    images[..., 1:3, 1:3] = torch.tensor([0.6, 0.3, 0.7]).view(3, 1, 1)
    changed = Augmentation(degrees=0, brightness_and_contrast=0, stain=0.3)(images)
    assert changed[..., 0, 0].min() > 0.999
    assert changed[..., 1, 1].std(0).min() > 0.01
