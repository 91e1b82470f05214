"""From a table and a folder to a study's slides, and what `update` makes of them."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import asap, edit_rows, read_rows, scene, square, write_rows, write_tiff

from napari_hcft import HcftError, Study
from napari_hcft.cohort.patients import patient_key
from napari_hcft.workflow.intake.creation import draft_study
from napari_hcft.workflow.results.truth import Truth

SETTINGS = {"patches": {"mpp": 1, "size": 32}}


def add_slide(folder, name):
    return write_tiff(
        folder / "slides" / f"{name}.tif", scene(100, 100, seed=list(name.encode())), factors=(1,)
    )


@pytest.fixture
def rows(tmp_path):
    """Eight patients with two slides each."""
    for index in range(16):
        add_slide(tmp_path, f"s{index}")
    return [
        {"slide_id": f"s{i}", "patient_id": f"{i // 2}", "label": ("normal", "tumor")[i // 2 % 2]}
        for i in range(16)
    ]


def check(folder, rows, **options):
    write_rows(folder / "labels.csv", rows)
    return draft_study(
        slides=folder / "slides", labels=folder / "labels.csv", settings=SETTINGS, **options
    ).intake


def create(folder, rows, **options):
    write_rows(folder / "labels.csv", rows)
    return Study.create(
        folder / "study", slides=folder / "slides", labels=folder / "labels.csv", settings=SETTINGS, **options
    )


def update(study, rows, **options):
    write_rows(study.path.parent / "more.csv", rows)
    study.update(labels=study.path.parent / "more.csv", **options)


def a_test_slide(study):
    return next(entry for entry in study.slides.values() if entry.split == "test")


@pytest.mark.parametrize("cell", ["", "#N/A", "NA", "-", '"', "[Not Available]"])
def test_a_row_with_no_patient_among_others_is_not_made_its_own(cell, rows, tmp_path):
    for row in rows[1::2]:
        row["patient_id"] = cell
    intake = check(tmp_path, rows)
    assert len(intake.entries) == len(intake.unusable) == 8
    assert intake.unusable[0].startswith("line 3: the slide 's1' has no patient")


@pytest.mark.parametrize("spelling", ["{:03}", "{}.0"])
def test_two_spellings_of_a_number_are_one_patient(spelling, rows, tmp_path):
    for row in rows[1::2]:
        row["patient_id"] = spelling.format(int(row["patient_id"]))
    intake = check(tmp_path, rows)
    assert len({(entry.patient, entry.split) for entry in intake.entries}) == 8
    assert (len(intake.entries), intake.blockers) == (16, [])


def test_two_spellings_in_two_splits_are_refused(rows, tmp_path):
    rows = [row | {"split": "train"} for row in rows]
    rows[15] |= {"patient_id": "007", "split": "test"}
    in_both, why = check(tmp_path, rows).blockers
    assert "'7' is in both test and train" in in_both
    assert "'7' and '007'" in why


def test_only_zeros_case_and_punctuation_are_spelling():
    assert patient_key("P-01") == patient_key("p1") == patient_key("P_001")
    assert len({patient_key(name) for name in ("1-11", "11-1", "111", "1110", "12.10", "12.1")}) == 6


def test_named_columns_are_remembered(rows, tmp_path):
    rows = [{"slide_id": r["slide_id"], "X": r["patient_id"], "label": r["label"]} for r in rows]
    study = create(tmp_path, rows, columns={"patient": "X"})
    patient = a_test_slide(study).patient
    add_slide(tmp_path, "new")
    with pytest.raises(HcftError, match="'new' has no patient"):
        update(study, [{"slide_id": "new", "label": "tumor"}])
    update(study, [{"slide_id": "new", "X": f"00{patient}", "label": "tumor"}])
    assert (study.slides["new"].patient, study.slides["new"].split) == (patient, "test")


@pytest.mark.parametrize(
    ("original", "copy", "problem"),
    [
        ({"split": "train"}, {"split": "test"}, "both trained and tested on"),
        ({}, {}, "both trained and tested on"),
        ({}, {"patient_id": "0", "label": "tumor"}, "different labels"),
        ({}, {"patient_id": "0"}, None),
        ({"split": "train"}, {"split": "train"}, None),
    ],
)
def test_a_copy_of_a_slide_stays_with_it_or_is_refused(original, copy, problem, rows, tmp_path):
    shutil.copy(tmp_path / "slides" / "s0.tif", tmp_path / "slides" / "s0 (1).tif")
    rows[0] |= {"split": ""} | original
    intake = check(tmp_path, [*rows, {"slide_id": "s0 (1)", "patient_id": "other", "label": "normal"} | copy])
    if problem:
        (blocker,) = intake.blockers
        assert blocker.startswith("s0.tif, s0 (1).tif are copies")
        assert problem in blocker
    else:
        assert (intake.blockers, intake.entries[1].id, intake.entries[1].patient) == ([], "s0 (1)", "0")


def test_a_copy_that_update_adds_is_refused(rows, tmp_path):
    study = create(tmp_path, rows)
    shutil.copy(study.state.slide_path(a_test_slide(study).id), tmp_path / "slides" / "new.tif")
    with pytest.raises(HcftError, match=r"new\.tif are copies"):
        update(study, [{"slide_id": "new", "patient_id": "new", "label": "normal"}])


def test_slides_that_differ_only_where_a_fingerprint_does_not_look_are_no_copies(rows, tmp_path):
    for index in (0, 2):
        pixels = np.full((640, 640, 3), 244, np.uint8)
        pixels[130:190, :100] = (200, 100 + index, 180)
        write_tiff(tmp_path / "slides" / f"s{index}.tif", pixels, factors=(1,), compression=None)
    assert check(tmp_path, rows).blockers == []


def test_other_columns_survive_an_update(rows, tmp_path):
    study = create(tmp_path, [row | {"site": "Leeds"} for row in rows])
    table = study.path / "slides.csv"
    write_rows(
        table, [row | {"remark": f"=note on {row['slide_id']}", "empty": ""} for row in read_rows(table)]
    )
    add_slide(tmp_path, "new")
    update(study, [rows[0] | {"site": "York"}, rows[0] | {"slide_id": "new", "site": ""}])
    assert dict(study.slides["s0"].others) == {"site": "York", "remark": "=note on s0", "empty": ""}
    assert dict(study.slides["s1"].others) == {"site": "Leeds", "remark": "=note on s1", "empty": ""}
    assert len(set(study.slides.values())) == 17


@pytest.mark.parametrize("name", ["{upper}.TIF", "moved/{id}.tif", "moved/renamed.tif"])
@pytest.mark.parametrize("with_table", [False, True])
def test_update_follows_a_file(name, with_table, rows, tmp_path):
    study = create(tmp_path, rows)
    before = a_test_slide(study)
    file = name.format(id=before.id, upper=before.id.upper())
    (tmp_path / "slides" / "moved").mkdir()
    study.state.slide_path(before.id).rename(tmp_path / "slides" / file)
    if with_table:
        update(study, [{"slide_id": file, "label": study.state.label_of(before)}])
    else:
        study.update()
    after = study.slides["renamed" if with_table and "renamed" in file else before.id]
    assert (len(study.slides), after.file, after.patient, after.split) == (16, file, before.patient, "test")


def test_an_id_that_was_changed_by_hand_keeps_its_file(rows, tmp_path):
    study = create(tmp_path, rows)
    edit_rows(study.path / "slides.csv", s0={"slide_id": "first"})
    update(study, [{"slide_id": "s0", "label": "tumor"}])
    assert (len(study.slides), study.slides["first"].file, study.slides["first"].label) == (16, "s0.tif", 1)


def test_missing_labels_are_counted_and_are_no_classes(rows, tmp_path):
    for row, marker in zip(rows[::2], ("'--", "[Not Available]", "#N/A"), strict=False):
        row["label"] = marker
    intake = check(tmp_path, rows)
    assert (intake.task.classes, len(intake.entries), intake.unusable) == (("normal", "tumor"), 13, [])
    assert intake.notes[0].startswith("3 slide(s) are unlabelled")


@pytest.mark.parametrize("columns", [{}, {"slide": "case_submitter_id"}])
def test_a_table_of_tcga_patients_labels_their_slides(columns, tmp_path):
    clinical = [
        {
            "case_id": f"uuid{i}",
            "case_submitter_id": f"TCGA-AB-{i:04}",
            "m": f"M{i % 2}",
            "treatment": treatment,
        }
        for i in range(12)
        for treatment in ("Radiation", "Drug")
    ]
    for patient in range(8):
        for slide in ("01Z-00-DX1", "01Z-00-DX2"):
            add_slide(tmp_path, f"TCGA-AB-{patient:04}-{slide}.9F3A")
    add_slide(tmp_path, "TCGA-AB-0001-11A-01-TS1.77C0")
    intake = check(tmp_path, clinical, columns=columns | {"label": "m"}, classes=["M0", "M1"])
    assert (intake.unusable, intake.blockers) == ([], [])
    assert [(e.patient, e.label) for e in intake.entries] == [
        (f"TCGA-AB-{i // 2:04}", i // 2 % 2) for i in range(16)
    ]
    assert "4 patient(s) have no slide" in " ".join(intake.notes)
    assert "not given its patient's label: TCGA-AB-0001-11A" in " ".join(intake.notes)


def test_an_id_that_lost_its_zeros_is_pointed_out(rows, tmp_path):
    add_slide(tmp_path, "007")
    (problem,) = check(tmp_path, [*rows, rows[0] | {"slide_id": "7"}]).unusable
    assert problem.endswith("Did you mean '007'?")


def test_a_lesion_slide_whose_file_outlines_nothing_is_named_and_not_scored(rows, tmp_path):
    (folder := tmp_path / "annotations").mkdir()
    (folder / "s2.xml").write_text(asap(("Tumor", square(0, 0, 50)), ("Tumor", square(500, 0, 50))))
    (folder / "s3.xml").write_text(asap(("Tumor", [(5, 5)])))
    (folder / "s6.json").write_text('{"scanner": "x"}')
    Image.fromarray(np.eye(2, dtype=np.uint8)).save(folder / "s7_mask.png")
    notes = " ".join(check(tmp_path, rows, annotations=folder).notes)
    for note in ("scores: s3.xml, s6.json.", "not used: 1 in s3.xml", "other units: 1 in s2.xml"):
        assert note in notes
    truth = Truth(create(tmp_path, rows, annotations=folder).state)
    assert [truth.outlines(slide) for slide in ("s0", "s3", "s6", "s10")] == [{}, None, None, None]
    assert truth.outlines("s7")[1].area == 2 * 50 * 50


def test_a_file_column_finds_a_slide_and_tells_namesakes_apart(rows, tmp_path):
    add_slide(tmp_path, "rescans/s1")
    rows = [row | {"file": ""} for row in rows]
    rows[0] |= {"slide_id": "first", "file": "s0.tif"}
    rows[1] |= {"file": "rescans\\s1.tif"}
    intake = check(tmp_path, rows)
    assert (intake.unusable, intake.entries[0].file, intake.entries[1].file) == (
        [],
        "s0.tif",
        "rescans/s1.tif",
    )


def test_a_row_stands_for_all_the_scenes_of_its_file(rows, tmp_path):
    with tifffile.TiffWriter(tmp_path / "slides" / "both.ome.tif") as file:
        for seed in (1, 2):
            file.write(
                scene(100, 100, seed), tile=(64, 64), metadata={"PhysicalSizeX": 1, "PhysicalSizeY": 1}
            )
    rows += [{"slide_id": "both", "label": "normal"}, {"slide_id": "both-scene2", "label": "tumor"}]
    intake = check(tmp_path, [{"slide_id": row["slide_id"], "label": row["label"]} for row in rows])
    assert [(e.id, e.patient, e.label) for e in intake.entries[:2]] == [
        ("both-scene1", "both", 0),
        ("both-scene2", "both", 1),
    ]


def test_only_qupaths_outlines_count_from_the_scanned_area(rows, tmp_path):
    path = write_tiff(tmp_path / "slides" / "s2.tif", scene(256, 256), factors=(1,))
    with tifffile.TiffFile(path, mode="r+b") as file:
        sizes = file.pages[0].tags["TileByteCounts"]
        sizes.overwrite([0 if index < 4 or index % 4 < 2 else size for index, size in enumerate(sizes.value)])
    (folder := tmp_path / "annotations").mkdir()
    state = create(tmp_path, rows, annotations=folder).state
    for properties, corner in (({"objectType": "annotation"}, (128, 64)), ({"tissue_id": 0}, (0, 0))):
        geometry = {"type": "Polygon", "coordinates": [square(0, 0, 50)]}
        (folder / "s2.geojson").write_text(json.dumps({"geometry": geometry, "properties": properties}))
        assert Truth(state).outlines("s2")[1].bounds[:2] == corner
