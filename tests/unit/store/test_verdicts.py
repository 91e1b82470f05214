import shutil
from codecs import BOM_UTF8

import pytest

from napari_hcft.store.verdicts import Action, VerdictLog


@pytest.fixture
def file(tmp_path):
    log = VerdictLog(tmp_path)
    for x in range(3):
        log.append(Action(reviewer="Ada", kind="unsure", places=[("a", x, 0, 32, None)]))
    return next(tmp_path.iterdir())


def read(file):
    log = VerdictLog(file.parent)
    return [action.places[0][1] for action in log.in_force()], log.problems


@pytest.mark.parametrize(
    "saved",
    [
        bytes.rstrip,
        lambda text: BOM_UTF8 + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n\n  "),
        lambda text: 2 * (BOM_UTF8 + text),
    ],
)
def test_a_file_reads_alike_however_an_editor_saved_it(file, saved):
    file.write_bytes(saved(file.read_bytes()))
    assert read(file) == ([0, 1, 2], [])


def test_a_file_that_was_copied_in_twice_counts_once(file):
    shutil.copy(file, file.with_stem("copy"))
    assert read(file) == ([0, 1, 2], [])


@pytest.mark.parametrize("bad", [b"<<<<<<< HEAD", b'{"kind": "accept"}', b"\xff\xfe"])
def test_a_bad_line_is_named_and_the_others_are_read(file, bad):
    first, rest = file.read_bytes().split(b"\n", 1)
    file.write_bytes(b"\n".join([first, bad, rest]))
    places, (problem,) = read(file)
    assert places == [0, 1, 2]
    assert f"{file}: line 2 " in problem


def test_a_line_that_is_still_being_written_is_read_once_it_is_whole(file):
    whole, log = file.read_bytes(), VerdictLog(file.parent)
    file.write_bytes(whole[:-20])
    assert len(log.in_force()) == 2
    assert "line 3 " in log.problems[0]
    file.write_bytes(whole)
    assert (len(log.in_force()), log.problems) == (3, [])
