"""Reading ahead, in threads and in processes."""

from contextlib import closing

import numpy as np
import psutil
import pytest
from scenes import corrupt, scene, write_svs

from napari_hcft import open_slide
from napari_hcft.errors import SlideError
from napari_hcft.execution.pipes import Channel
from napari_hcft.execution.readers import Readers
from napari_hcft.slides.grid import Grid

# Far apart, so that they fall in several blocks.
CORNERS = np.array([(0, 0), (9000, 0), (250, 250), (500, 250), (0, 9000), (9000, 9000), (18_000, 0)])


@pytest.fixture(params=[1, 3], ids=["a thread", "processes"])
def readers(request):
    with closing(Readers(request.param)) as made:
        yield made
        assert made.failure is None


def assembled(blocks):
    by_row = {row: patch for block in blocks for row, patch in zip(block.rows, block.pixels, strict=True)}
    return np.stack([by_row[row] for row in range(len(by_row))])


def test_each_slide_gets_its_own_pixels_whatever_became_of_the_one_before(readers, tmp_path):
    paths = [write_svs(tmp_path / f"{seed}.svs", scene(seed=seed)) for seed in range(4)]
    grids = [Grid(CORNERS, span, 64, 0.5) for span in (64, 64, 128, 100)]
    paths[1].unlink()
    streams = readers.stream(zip(paths, grids, strict=True))
    next(next(streams))
    with pytest.raises(SlideError, match=r"1\.svs: no such file"):
        assembled(next(streams))
    for path, grid, blocks in zip(paths[2:], grids[2:], streams, strict=True):
        assert np.array_equal(assembled(blocks), open_slide(path).read_patches(CORNERS, grid.span, 64))


def test_damage_is_told_and_a_mended_file_is_read_afresh(readers, tmp_path):
    slides = [(write_svs(tmp_path / "a.svs", scene()), Grid(CORNERS, 64, 64, 0.5))]
    corrupt(tmp_path / "a.svs", [4])
    assert sum(len(block.damaged) for block in next(readers.stream(slides))) == 1
    write_svs(tmp_path / "a.svs", scene(seed=1))
    blocks = list(next(readers.stream(slides)))
    assert not any(block.damaged for block in blocks)
    assert np.array_equal(assembled(blocks), open_slide(tmp_path / "a.svs").read_patches(CORNERS, 64))


def test_a_reader_that_dies_costs_one_slide_and_none_outlives_the_rest(tmp_path):
    slides, me = [(write_svs(tmp_path / "a.svs", scene()), Grid(CORNERS[:1], 64, 64, 0.5))], psutil.Process()
    before = set(me.children())
    with closing(Readers(3)) as readers:
        expected = assembled(next(readers.stream(slides)))
        (reader,) = set(me.children()) - before
        reader.kill()
        with pytest.raises(SlideError, match=r"a\.svs: the process that read it died"):
            assembled(next(readers.stream(slides)))
        assert np.array_equal(assembled(next(readers.stream(slides))), expected)
    assert set(me.children()) <= before


def serve_nothing(parent):
    """A reader process cannot import this module, and so ends as it starts."""


def forbidden(*_, **__):
    raise PermissionError("no more processes")


def scrambled(self, buffer, receive=Channel.receive_raw):
    receive(self, buffer)
    np.asarray(buffer)[...] = 0


@pytest.mark.parametrize(
    ("target", "fault", "cause"),
    [
        ("subprocess.Popen", forbidden, "no more processes"),
        ("napari_hcft.execution.readers.serve", serve_nothing, "ended as it started"),
        ("napari_hcft.execution.pipes.Channel.receive_raw", scrambled, "pixels differ"),
    ],
)
def test_faulty_processes_give_way_to_threads(target, fault, cause, tmp_path, monkeypatch, caplog):
    path = write_svs(tmp_path / "a.svs", scene())
    monkeypatch.setattr(target, fault)
    with closing(Readers(3)) as readers:
        patches = assembled(next(readers.stream([(path, Grid(CORNERS[:4], 64, 64, 0.5))])))
    assert np.array_equal(patches, open_slide(path).read_patches(CORNERS[:4], 64))
    (line,) = caplog.messages
    assert line.startswith("Not using reader processes")
    assert cause in line
