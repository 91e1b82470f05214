from typing import get_args

import pytest
import torch
from networks import BINARY, SUBTYPES

from napari_hcft.models.device import choose_device
from napari_hcft.models.heads import HEADS, transmil
from napari_hcft.models.heads.base import Dropout
from napari_hcft.settings import HeadName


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


def test_the_quick_dropout_drops_its_share_and_keeps_the_mean():
    kept = Dropout(0.25)(torch.ones(2000, 64, dtype=torch.bfloat16)).float()
    assert (kept == 0).float().mean(0).tolist() == pytest.approx([0.25] * 64, abs=0.05)
    assert kept.mean().item() == pytest.approx(1, abs=0.02)
