import pytest
from scenes import edit_rows, make_study, read_rows, scene, write_rows, write_tiff

from napari_hcft import HcftError, Study
from napari_hcft.store.version import FORMAT
from napari_hcft.workflow.intake.creation import draft_study


@pytest.fixture
def study(cohort, weights, tmp_path):
    """One that has not been run."""
    return make_study(tmp_path / "study", cohort, weights)


def test_intake_names_every_problem_at_once_and_writes_nothing(own_cohort, weights, tmp_path):
    slides = own_cohort / "slides"
    (slides / "normal_0.tif").rename(slides / "normal-0.tif")
    (slides / "normal_1.tif").write_bytes(b"")
    (slides / "tumor_0.tif").write_text("not a slide")
    write_tiff(slides / "tumor_1.tif", scene(), mpp=None)
    edit_rows(own_cohort / "labels.csv", tumor_2={"label": "tumour"}, normal_7={"patient_id": "P_normal_3"})
    with pytest.raises(HcftError) as caught:
        make_study(tmp_path / "study", own_cohort, weights, classes=["normal", "tumor"])
    for problem in (
        *("Did you mean 'normal-0'?", "normal_1.tif: the file is empty", "tumor_0.tif: is not a slide"),
        *(
            "tumor_1.tif: the file gives no believable pixel size",
            "the label 'tumour'",
            "both test and train",
        ),
    ):
        assert problem in str(caught.value)
    assert not (tmp_path / "study").exists()


def test_labels_and_ids_match_in_any_case_and_unusable_slides_can_be_skipped(own_cohort, weights, tmp_path):
    write_tiff(own_cohort / "slides" / "tumor_1.tif", scene(), mpp=None)
    edit_rows(
        own_cohort / "labels.csv",
        tumor_2={"label": "TUMOR ", "slide_id": "Tumor_2.TIF"},
        tumor_3={"slide_id": "x"},
    )
    study = make_study(tmp_path / "study", own_cohort, weights, slide_mpp=0.5, skip_unusable=True)
    assert study.settings.task.classes == ("normal", "tumor")
    assert (study.slides["tumor_1"].mpp, study.slides["tumor_2"].mpp, study.slides["tumor_2"].label) == (
        0.5,
        None,
        1,
    )
    assert "tumor_3" not in study.slides


def test_a_class_order_that_is_not_obvious_is_asked_for(own_cohort, weights, tmp_path):
    rows = read_rows(own_cohort / "labels.csv")
    write_rows(
        own_cohort / "labels.csv",
        [row | {"label": row["label"].replace("normal", "adenoma")} for row in rows],
    )
    with pytest.raises(HcftError, match="--classes adenoma,tumor"):
        make_study(tmp_path / "study", own_cohort, weights)


def test_an_existing_study_is_never_overwritten(study, cohort, weights):
    with pytest.raises(HcftError, match="already a study"):
        make_study(study.path, cohort, weights)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "base_count",
            "base_cuont",
            "selection: there is no setting 'base_cuont'. Did you mean 'base_count'",
        ),
        ("purity = 0.9", "purity = 9", "selection.purity"),
        (f"format = {FORMAT}", "format = 99", "format 99"),
        ("[task]", "[task", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_settings_is_named(old, new, message, study):
    config = study.path / "study.toml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(HcftError, match=message):
        Study(study.path)


def test_an_accent_matches_however_the_file_system_stores_it(own_cohort, weights, tmp_path):
    (own_cohort / "slides" / "tumor_0.tif").rename(own_cohort / "slides" / "biopsie\u0301.tif")
    edit_rows(own_cohort / "labels.csv", tumor_0={"slide_id": "biopsi\u00e9"})
    assert len(make_study(tmp_path / "study", own_cohort, weights, annotations=None).slides) == 16


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": ["tumor", "Normal"]}, "'Normal' cannot follow 'tumor'"),
        ({"classes": ["malignant", "atypical", "benign"]}, "'benign' cannot follow 'malignant'"),
        ({"classes": ["1", "0"]}, "'0' cannot follow '1'"),
        (
            {"classes": ["normal", "tumour"]},
            r"labels\.csv: no slide is labelled 'tumour'. Did you mean 'tumor'",
        ),
        ({"settings": {"encoder": {"name": "ResNet-18"}}}, "Did you mean 'resnet18'"),
        ({"settings": {"patches": {"mpp": 20}}}, r"mpp: is 20, but should be .* 16\. .*0\.5 is 20x"),
    ],
)
def test_a_slip_is_refused_before_a_study_is_written(options, cause, cohort, tmp_path):
    with pytest.raises(HcftError, match=cause):
        Study.create(tmp_path / "study", slides=cohort / "slides", labels=cohort / "labels.csv", **options)
    assert not (tmp_path / "study").exists()


def test_a_misspelt_label_and_enlarged_slides_are_pointed_out(own_cohort):
    edit_rows(own_cohort / "labels.csv", tumor_0={"label": "Tumour"})
    draft = draft_study(slides=own_cohort / "slides", labels=own_cohort / "labels.csv", task="subtypes")
    enlarged, misspelt = draft.intake.notes
    assert "16 slide(s) have less detail" in enlarged
    assert "are 'Tumour', too few to learn and test it. Did you mean 'tumor'?" in misspelt
