"""Other tools' files, in and out."""

import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from scenes import PATCH, asap, hcft, make_study, read_rows, square, write_rows

from napari_hcft import HcftError, Study, load_model
from napari_hcft.exchange.features import write_layout
from napari_hcft.slides.grid import Grid
from napari_hcft.store.model_file import read_model_weights, read_spec, write_model


def from_features(path, cohort, features, **options):
    return Study.create(
        path,
        features=features,
        labels=cohort / "labels.csv",
        settings={"head": {"max_epochs": 12}},
        **options,
    )


@pytest.fixture(scope="module")
def layouts(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    for layout in ("clam", "trident", "stamp"):
        assert finished.export(folder / layout, layout, round=0) == 16
    return folder


def test_exported_features_are_where_each_tools_reader_looks(layouts):
    with (
        h5py.File(layouts / "clam/h5_files/tumor_0.h5") as clam,
        h5py.File(layouts / "stamp/tumor_0.h5") as stamp,
    ):
        assert np.array_equal(
            torch.load(layouts / "clam/pt_files/tumor_0.pt", weights_only=True), clam["features"]
        )
        assert (stamp["feats"].dtype, stamp.attrs["unit"], stamp.attrs["tile_size_px"]) == (
            np.float16,
            "um",
            PATCH,
        )
    with h5py.File(layouts / "trident/features_resnet18/tumor_0.h5") as trident:
        assert (trident["features"].attrs["encoder"], trident["coords"].attrs["level0_magnification"]) == (
            "resnet18",
            10,
        )


@pytest.mark.parametrize("layout", ["clam", "clam/pt_files", "trident", "stamp"])
def test_a_study_from_imported_features_gives_the_same_heatmaps(layout, layouts, finished, cohort, tmp_path):
    study = from_features(tmp_path / "study", cohort, layouts / layout, slides=cohort / "slides")
    study.run()
    ours, theirs = finished.scores("tumor_7", 0), study.scores("tumor_7", 0)
    assert (theirs.grid.span, theirs.grid.coords.tolist()) == (PATCH, ours.grid.coords.tolist())
    # Slides are learnt in the order of their files' contents, so the two heads differ as two seeds do.
    assert np.array_equal(theirs.scores.heatmap(1) > 0.5, ours.scores.heatmap(1) > 0.5)
    assert study.settings.patches == finished.settings.patches
    assert len(load_model(study.path).predict(layouts / layout)) == 16
    assert [made.record.quick for made in study.run().rounds] == [False, True]
    heatmap = study.scores("tumor_7", 1).scores.heatmap(1)
    assert set(np.argsort(-heatmap)[:9]) == set(np.argsort(-ours.scores.heatmap(1))[:9])


def test_patches_off_the_grid_are_drawn_in_their_places():
    grid = Grid(np.array([[320, 838], [576, 838], [448, 838]]), 256, 256, 0.5)
    cells = grid.raster(np.array([0, 1, 0.5]))
    rows, columns = np.nonzero(~np.isnan(cells))
    bounds = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * grid.cell
    assert bounds == pytest.approx([320, 838, 832, 1094], abs=8)
    assert cells[int(900 / grid.cell), (np.array([350, 500, 600, 800]) / grid.cell).astype(int)].tolist() == [
        0,
        0.25,
        0.75,
        1,
    ]


def test_another_encoders_features_are_refused_even_unnamed(layouts, cohort, tmp_path):
    study = from_features(tmp_path / "study", cohort, layouts / "clam")
    study.run()
    with h5py.File(layouts / "clam/h5_files/tumor_0.h5") as real:
        features, coords = real["features"][()], real["coords"][()]
    cases = {
        "unlike": features[:, ::-1],
        "not numbers": features * np.nan,
        "are needed": features[:, :100],
        "no patches": features[:0],
    }
    for cause, values in cases.items():
        with h5py.File(tmp_path / "other.h5", "w") as file:
            file.update(features=values, coords=coords[: len(values)])
        with pytest.raises(HcftError, match=rf"other\.h5.*{cause}"):
            study.model().predict(tmp_path / "other.h5")


def test_a_strangers_feature_file_runs_nothing_and_reads_nothing_else(layouts, cohort, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    study = from_features(tmp_path / "study", cohort, layouts / "clam")
    study.run()
    for name in ("pt_files", "patches"):
        (tmp_path / name).mkdir()
    (tmp_path / "patches/x.h5").write_bytes((layouts / "clam/patches/tumor_0.h5").read_bytes())
    (tmp_path / "pt_files/x.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["features"] = h5py.ExternalLink(str(layouts / "clam/h5_files/tumor_0.h5"), "features")
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("features", (10**9, 512), "f4", chunks=(1, 512))
    with pytest.raises(HcftError) as caught:
        study.model().predict([tmp_path / name for name in ("pt_files/x.pt", "link.h5", "vast.h5")])
    for cause in (
        "x.pt: is not a plain tensor",
        "link.h5: holds no 'features' of its own",
        "vast.h5: its 'features' is not",
    ):
        assert cause in str(caught.value)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("as_lists", [True, False])
def test_clams_split_files(as_lists, own_cohort, weights, tmp_path):
    lists = {"train": ["normal_7", "tumor_7", "tumor_6"], "val": ["normal_0", "tumor_0"], "test": ["tumor_1"]}
    if as_lists:
        rows = [
            {"": i} | {split: "".join(names[i : i + 1]) for split, names in lists.items()} for i in range(3)
        ]
    else:
        rows = [
            {"": name} | {split: name in lists[split] for split in lists}
            for names in lists.values()
            for name in names
        ]
    write_rows(tmp_path / "splits_0.csv", rows)
    study = make_study(tmp_path / "study", own_cohort, weights, splits=tmp_path / "splits_0.csv")
    assert {name: entry.split for name, entry in study.slides.items()} == {
        n: s for s in lists for n in lists[s]
    }


def test_own_masks_and_regions_replace_the_detected_tissue(cohort, weights, tmp_path):
    (tmp_path / "masks").mkdir()
    Image.fromarray(np.pad(np.ones((2, 8), np.uint8), ((0, 6), (0, 0)))).save(
        tmp_path / "masks" / "NORMAL_0.png"
    )
    (tmp_path / "masks" / "tumor_0.xml").write_text(asap(("anything", square(0, 0, 3 * PATCH))))
    study = make_study(tmp_path / "study", cohort, weights, masks=tmp_path / "masks")
    study.run(0)
    assert [len(study.scores(name).grid) for name in ("normal_0", "tumor_0", "tumor_1")] == [16, 4, 36]
    Image.new("L", (8, 20), 255).save(tmp_path / "masks" / "tumor_1.png")
    with pytest.raises(HcftError, match=r"tumor_1\.png.*proportions"):
        study.update(masks=tmp_path / "masks")


def test_pseudonyms_leave_no_id_in_any_export(study, tmp_path):
    assert hcft("export", study.path, "--out", tmp_path / "out" / "patches", "--pseudonyms").returncode == 0
    for layout in ("geojson", "heatmaps", "trident"):
        study.export(tmp_path / "out" / layout, layout, pseudonyms=True)
    study.report(tmp_path / "out" / "report.html", pseudonyms=True)
    for path in (tmp_path / "out").rglob("*.*"):
        content = str(path.relative_to(tmp_path)).encode() + path.read_bytes()
        assert not any(name.encode() in content for name in study.slides)
    key = read_rows(study.path / "pseudonyms" / "key.csv")
    pairs = {(row["slide_pseudonym"], row["patient_pseudonym"]) for row in key}
    assert {
        (row["slide_id"], row["patient_id"]) for row in read_rows(tmp_path / "out/patches/manifest.csv")
    } < pairs


def test_the_key_keeps_slides_that_have_left_the_study(study, tmp_path):
    study.export(tmp_path / "first", pseudonyms=True)
    key = read_rows(study.path / "pseudonyms" / "key.csv")
    write_rows(study.path / "slides.csv", read_rows(study.path / "slides.csv")[1:])
    study.export(tmp_path / "second", pseudonyms=True)
    assert len(study.slides) == len(key) - 1
    assert read_rows(study.path / "pseudonyms" / "key.csv") == key


def test_verdicts_reach_imported_patches_that_lie_off_our_grid(layouts, cohort, tmp_path):
    shifted = shutil.copytree(layouts / "trident", tmp_path / "shifted")
    for path in shifted.rglob("*.h5"):
        with h5py.File(path, "r+") as file:
            file["coords"][:] += 5
    study = from_features(tmp_path / "study", cohort, shifted)
    before, review = study.run().rounds[1].record.tuning.patches, study.review()
    patch = review.patches.query("label == 1 and split == 'train'").iloc[0]
    review.judge(review.patch_at(patch.slide, patch.x + 30, patch.y + 30), "relabel", "normal")
    assert study.run(quick=True).rounds[2].record.tuning.patches["tumor"] == before["tumor"] - 1
    study.export(tmp_path / "out", "trident")
    assert (tmp_path / "out" / "features_resnet18").is_dir()


def test_features_of_regions_larger_than_any_patch_are_taken(cohort, tmp_path):
    for slide in (cohort / "slides").iterdir():
        grid = Grid(np.array([(0, 0), (4096, 0)]), 4096, 4096, 0.5)
        write_layout(tmp_path / "features", "trident", slide.stem, grid, np.ones((2, 8), np.float32), "hipt")
    assert len(from_features(tmp_path / "study", cohort, tmp_path / "features").slides) == 16


def test_features_of_another_magnification_are_refused(layouts, cohort, tmp_path):
    mixed = shutil.copytree(layouts / "stamp", tmp_path / "mixed")
    with h5py.File(mixed / "tumor_0.h5", "r+") as file:
        file["coords"][:] *= 2
        file.attrs["tile_size_um"] *= 2
    cause = r"tumor_0\.h5: .*another magnification.* 64 µm wide, and the study's 32"
    with pytest.raises(HcftError, match=cause):
        from_features(tmp_path / "study", cohort, mixed)
    study = from_features(tmp_path / "study", cohort, mixed, skip_unusable=True)
    study.run(0)
    with pytest.raises(HcftError, match=cause):
        study.model().predict(mixed / "tumor_0.h5")


def test_features_of_another_scan_are_refused(layouts, cohort, tmp_path):
    features = shutil.copytree(layouts / "trident", tmp_path / "features")
    with h5py.File(features / "features_resnet18" / "tumor_0.h5", "r+") as file:
        file["coords"].attrs["level0_width"] = 512
    with pytest.raises(HcftError, match=r"tumor_0\.h5: was made from a slide 512 pixels wide"):
        from_features(tmp_path / "study", cohort, features, slides=cohort / "slides")


def test_a_model_that_stores_no_axes_predicts_the_same(layouts, cohort, tmp_path):
    study = from_features(tmp_path / "study", cohort, layouts / "clam")
    study.run(0)
    path, file = study.round(0).model, layouts / "clam/h5_files/tumor_7.h5"
    weights = dict(read_model_weights(path))
    del weights["feature_axes"]
    write_model(tmp_path / "older.safetensors", read_spec(path), weights)
    (older,), (newer,) = (load_model(model).predict(file) for model in (tmp_path / "older.safetensors", path))
    assert older.probability == newer.probability
