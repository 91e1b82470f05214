"""Review packs, audits and several reviewers. Every verdict here is simulated."""

import json
import secrets
import shutil
from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from packs import AUDIT_CHOICES, content_of, key_of, save
from PIL import Image
from scenes import PATCH, make_cohort, make_tiny_study, read_rows
from typer.testing import CliRunner

from napari_hcft import HcftError, Study
from napari_hcft.cli import app
from napari_hcft.store.verdicts import Action, VerdictLog


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cohort, tiny_encoder):
    study = make_tiny_study(tmp_path_factory.mktemp("packs") / "secret-study", cohort, tiny_encoder)
    study.run(1)
    return study


@pytest.fixture
def study(trained, tmp_path):
    return Study(shutil.copytree(trained.path, tmp_path / "secret-study"))


def hcft(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.output


def test_a_pack_shows_the_suggested_patches_and_names_nothing(study, tmp_path):
    page = tmp_path / "pack.html"
    assert study.pack(page, count=6) == 6
    suggested = study.review().suggest(6)
    assert [place[:3] for place in key_of(study, page).places] == list(
        suggested[["slide", "x", "y"]].itertuples(index=False, name=None)
    )
    for shown, patch in zip(content_of(page)["patches"], suggested.itertuples(), strict=True):
        with study.open_slide(patch.slide) as slide:
            expected = slide.read_region(patch.x - PATCH, patch.y - PATCH, 3 * PATCH, 3 * PATCH).astype(int)
        around, own = (Image.open(BytesIO(b64decode(shown[name]))) for name in ("surroundings", "picture"))
        assert np.abs(expected - around).mean() < 5
        assert np.abs(expected[PATCH:-PATCH, PATCH:-PATCH] - own).mean() < 5
    text = page.read_text("utf-8")
    assert not [word for word in (*study.slides, "secret-study", tmp_path.name, "http:") if word in text]
    with pytest.raises(HcftError, match="not a pack"):
        study.pack(shutil.copy(study.path / "study.toml", tmp_path / "mine.html"))


def test_an_audit_is_blinded_and_gives_each_labels_purity(study, tmp_path):
    hcft("pack", study.path, "--audit", 24, "--out", page := tmp_path / "audit.html")
    key = key_of(study, page)
    assert {(shown["label"], shown["note"]) for shown in content_of(page)["patches"]} == {(None, "")}
    labels = [place[4] for place in key.places]
    answers = list(labels)
    positives = [n for n, label in enumerate(labels) if label == "tumor"]
    for n, answer in zip(positives, ("normal", "artefact", "unsure"), strict=False):
        answers[n] = answer
    file = save(tmp_path / "ada.json", key, "Ada", [AUDIT_CHOICES[answer] for answer in answers])
    assert "24 new verdict(s) by Ada" in hcft("merge", study.path, file)
    found = {
        each["label"]: each for each in json.loads(hcft("audit", study.path, "--json"))["audit"]["labels"]
    }
    tumor = found["tumor"]
    assert (tumor["right"], tumor["wrong"], tumor["unsure"]) == (len(positives) - 3, 2, 1)
    assert tumor["interval"][0] < tumor["purity"] == tumor["right"] / (len(positives) - 1)
    assert found["normal"]["purity"] == 1

    study.export(tmp_path / "out")
    card = (tmp_path / "out" / "data-card.txt").read_text("utf-8")
    assert study.audit().labels[1].summary in card
    assert f"{len(read_rows(tmp_path / 'out' / 'manifest.csv'))} patches" in card
    assert f"Expected: {study.evaluate().rounds[1].pseudo_labels.expected_purity:.0%}" in card


def test_a_verdict_is_no_evidence_for_a_round_that_learnt_from_it(study, tmp_path):
    study.run(2, review=True)
    study.pack(page := tmp_path / "audit.html", audit=6)
    key = key_of(study, page)
    study.merge(save(tmp_path / "ada.json", key, "Ada", [AUDIT_CHOICES[place[4]] for place in key.places]))
    assert sum(label.right for label in study.audit().labels) == 6
    assert study.audit(1) is None
    study.run(2, quick=True)
    assert sum(label.learnt for label in study.audit(2).labels) == 6
    assert {label.purity for label in study.audit(2).labels} == {None}


def test_a_file_is_merged_once_and_a_bad_one_stops_all(study, trained, tmp_path):
    study.pack(page := tmp_path / "pack.html", count=3)
    good = save(tmp_path / "good.json", key_of(study, page), "Zoë", [1, 2, 4])
    text = good.read_text("utf-8")
    for name, content, cause in (
        ("cut.json", text[:200], "is damaged"),
        ("edited.json", text.replace('"choice": 2', '"choice": 1'), "was damaged or edited"),
        ("page.html", page.read_text("utf-8"), "is the pack itself"),
    ):
        (tmp_path / name).write_text(content, "utf-8")
        with pytest.raises(HcftError, match=f"{name}: {cause}"):
            study.merge([good, tmp_path / name])
    with pytest.raises(HcftError, match=r"good\.json: is from another study"):
        trained.merge(good)
    assert not study.review().actions
    (mailed := tmp_path / "mailed.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert [(each.added, each.known) for each in study.merge([good, mailed])] == [(3, 0), (0, 3)]
    assert [action.reviewer for action in study.review().actions] == ["Zoë"] * 3


def test_a_disagreement_has_no_label_until_it_is_settled(study, tmp_path):
    ada, bo = study.review(reviewer="Ada"), study.review(reviewer="Bo")
    patches = ada.patches.query("split == 'train' and model_label == 1").head(3)
    ada.judge(patches, "accept")
    bo.judge(patches.head(1), "relabel", "tumor")
    bo.judge(patches.tail(2), "relabel", "normal")
    assert bo.describe(patches)["label"].tolist() == [1, -1, -1]
    assert bo.disagreements()["opinions"].tolist() == ["Ada: tumor; Bo: normal"] * 2
    for name, hidden, reviewers in (("named", False, {"", "Ada; Bo"}), ("hidden", True, {""})):
        study.export(tmp_path / name, pseudonyms=hidden)
        rows = read_rows(tmp_path / name / "manifest.csv")
        assert {row["reviewer"] for row in rows} == reviewers
        assert [row["label"] for row in rows if row["source"] == "disputed"] == ["unsure"] * 2

    assert ada.settle(patches.head(2), "relabel", "tumor") == 1
    page = tmp_path / "settle.html"
    assert study.pack(page, disagreements=True) == 1
    study.merge(save(tmp_path / "cy.json", key_of(study, page), "Cy", [0]))
    ada.refresh()
    assert ada.describe(patches)["label"].tolist() == [1, 1, 2]
    assert [(pair.reviewers, pair.share) for pair in ada.agreement()] == [(("Ada", "Bo"), 1 / 3)]
    ada.undo()
    assert len(ada.disagreements()) == 1


def test_in_format_1_the_later_verdict_still_wins(study):
    log = VerdictLog(study.path / "verdicts")
    for reviewer, label in (("Ada", "normal"), ("Bo", "tumor")):
        log.append(Action(reviewer=reviewer, kind="relabel", places=[("tumor_0", 64, 64, PATCH, label)]))
    patch = study.review().patch_at("tumor_0", 64, 64)
    assert patch[["label", "reviewer"]].to_numpy().tolist() == [[1, "Bo"]]


@pytest.fixture
def browser(tmp_path, monkeypatch):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("Needs chromium and chromedriver. On Debian, `sh scripts/test.sh` installs them.")
    from selenium import webdriver

    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "no-sandbox",
        "disable-gpu",
        "disable-dev-shm-usage",
        "disable-component-update",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_a_pack_in_a_real_browser(study, browser, tmp_path):
    from selenium.webdriver import ActionChains, Keys
    from selenium.webdriver.support.wait import WebDriverWait

    def saved():
        browser.find_element("id", "save").click()
        (file,) = WebDriverWait(browser, 30, 0.05).until(lambda _: list(tmp_path.glob("downloads/*.json")))
        return file.rename(tmp_path / f"{secrets.token_hex(4)}.json")

    def undo():
        ActionChains(browser).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()

    study.pack(page := tmp_path / "pack.html", count=5)
    patches, name = study.review().suggest(5), "Zoë <b>Kuj</b>"
    browser.get(page.as_uri())
    browser.find_element("id", "name").send_keys(name, Keys.ENTER)
    ActionChains(browser).send_keys("2uj").perform()
    browser.refresh()
    assert browser.find_element("id", "position").text == "Patch 4 of 5 · 3 judged"
    assert browser.find_element("id", "reviewer").text == f"Not {name}?"
    assert browser.find_element("id", "surroundings").get_property("naturalWidth") == 3 * PATCH
    first = saved()
    assert study.merge(first)[0].added == 3

    undo()
    ActionChains(browser).send_keys("2").perform()
    browser.find_element("xpath", "//button[contains(., 'Artefact')]").click()
    merged = study.merge([saved(), first])
    assert [(each.added, each.known, each.withdrawn) for each in merged] == [(2, 2, 1), (0, 2, 0)]
    judged = study.review().describe(patches)
    assert judged["verdict"].tolist() == ["relabel", "unsure", "relabel", "artefact", ""]
    assert judged["label"].tolist()[:4] == [1, -1, 1, -1]
    assert set(judged["reviewer"]) == {name, ""}
    assert not browser.get_log("browser")


def test_an_audit_and_another_cohort_give_the_evidence_for_a_paper(study, tmp_path):
    hcft("pack", study.path, "--out", tmp_path / "audit.html", "--audit", 8)
    key = key_of(study, tmp_path / "audit.html")
    hcft("merge", study.path, save(tmp_path / "answers.json", key, "Ada", [0] * 8))
    other = make_cohort(tmp_path / "other", seed=1)
    (other / "labels.csv").write_text((other / "labels.csv").read_text().replace("p_", "q_"))
    inputs = ("--slides", other / "slides", "--labels", other / "labels.csv")
    assert "report.html" in hcft("validate", study.path, *inputs, "--out", tmp_path / "results")
    hcft("report", study.path)
    page = (study.path / "report.html").read_text("utf-8")
    assert "normal: 100% right" in page
    assert "trained on the labels of 8 slides" in page
