import pytest

from napari_hcft.gui.wording import naming_controls


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Choose one with --split-column.", "Choose one with the drop-down “Split”."),
        ("Give it with --slide-mpp, or in a column.", "Give it with “Slides' pixel size”, or in a column."),
        ("Make one with `hcft init`.", "Make one with “New study” in the Study dock."),
        (
            "a--slides.svs and --slides.svs-copy: no such file.",
            "a--slides.svs and --slides.svs-copy: no such file.",
        ),
    ],
)
def test_flags_become_controls_and_file_names_stay(message, shown):
    assert naming_controls(message) == shown
