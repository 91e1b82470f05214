"""How graphs are checked and give way. A real one is replayed in tests/integration/test_gpu.py."""

import pytest
import torch
from networks import CPU

from napari_hcft.training.cuda_graph import GraphedLoss


def trained(monkeypatch=None, replay=None):
    """The weights after some steps: plain ones, or with `replay(loss, batch)` standing in for a graph."""
    with CPU.seeded(0):
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def plain(batch):
            return (model(batch) - 1).square().mean()

        step = GraphedLoss(model, plain, CPU) if monkeypatch else plain
        if replay:
            monkeypatch.setattr(step, "_record", lambda inputs: lambda batch: replay(plain, batch))
        for size in (5, 5, 4, 5):
            loss = step(torch.randn(size, 8))
            if loss.requires_grad:
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.state_dict()


def replay_with(gradient_factor):
    def replay(plain, batch):
        loss = plain(batch)
        (gradient_factor(batch) * loss).backward()
        return loss.detach()

    return replay


def test_checking_a_sound_graph_leaves_no_trace(monkeypatch, caplog):
    torch.testing.assert_close(trained(monkeypatch, replay_with(lambda _: 1)), trained(), rtol=0, atol=0)
    assert caplog.messages == []


@pytest.mark.parametrize(
    "replay",
    [None, replay_with(lambda _: 2), replay_with(lambda batch: 1 if len(batch) == 5 else 0)],
    ids=["cannot be recorded", "wrong gradients", "wrong for a later size of batch"],
)
def test_a_faulty_graph_gives_way_to_plain_steps(replay, monkeypatch, caplog):
    torch.testing.assert_close(trained(monkeypatch, replay), trained(), rtol=0, atol=0)
    (line,) = caplog.messages
    assert line.startswith("Not using CUDA graphs")
