from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import read_rows

from napari_hcft.files import file_name, write_csv


@given(st.text("a./\\%:2F ", min_size=1), st.text("a./\\%:2F ", min_size=1))
def test_text_becomes_one_harmless_file_name_of_its_own(first, second):
    assert not set(file_name(first)) & set("/\\:")
    assert not file_name(first).startswith(".")
    assert (file_name(first) == file_name(second)) == (first == second)


def test_a_file_that_another_program_holds_is_waited_for_and_then_named(tmp_path, monkeypatch):
    refusals, replace = [1, 1], Path.replace

    def as_on_windows(old, new):
        if refusals and refusals.pop():
            raise PermissionError(13, "Access is denied")
        return replace(old, new)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_csv(tmp_path / "held.csv", ["a"], [[1]])
    monkeypatch.setattr("napari_hcft.files._PATIENCE_SECONDS", 0.05)
    refusals += [1] * 100
    with pytest.raises(OSError, match=r"open in another program.*held\.csv"):
        write_csv(tmp_path / "held.csv", ["a"], [[2]])
    assert read_rows(tmp_path / "held.csv") == [{"a": "1"}]
