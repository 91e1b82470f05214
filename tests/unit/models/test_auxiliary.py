import numpy as np
import pytest
import torch
from networks import GRADES, SUBTYPES

from napari_hcft.models.auxiliary import AuxiliaryLoss, Cdne, DivDis, PseudoLabel
from napari_hcft.settings import HeadSettings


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
