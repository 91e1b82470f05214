from packs import AUDIT_CHOICES, key_of, save
from qtpy.QtCore import QSettings
from qtpy.QtWidgets import QFileDialog
from scenes import make_tiny_study

from napari_hcft.gui.reviewer import keep_reviewer_name


def test_an_audit_is_packed_merged_and_settled(session, cohort, tiny_encoder, tmp_path, monkeypatch, request):
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path))
    request.addfinalizer(lambda: keep_reviewer_name(""))
    study, page = make_tiny_study(tmp_path / "study", cohort, tiny_encoder), tmp_path / "audit.html"
    study.run(1)
    session.open(study)
    dock = session.dock("Review")
    session.click(dock.share_button)
    sharing = dock.sharing
    sharing.activateWindow()
    session.wait(sharing.isActiveWindow, seconds=20)
    session.type(sharing.name, "Cy")
    sharing.count.setValue(9)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(page), ""))
    session.click(sharing.audit_button)

    key = key_of(study, page)
    right = [AUDIT_CHOICES[place[4]] for place in key.places]
    files = [
        save(tmp_path / "a.json", key, "Ada", right),
        save(tmp_path / "b.json", key, "Bo", [3, *right[1:]]),
    ]
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (list(map(str, files)), ""))
    session.click(sharing.merge_button)
    assert "Ada and Bo agree on 89% of 9 patches" in sharing.agreement.text()
    assert "1 disputed" in sharing.audit.text()

    session.click(sharing.settle_button)
    session.activate()
    session.wait(lambda: dock.on_slide.patch_is_in_view, seconds=20)
    session.press(str(right[0] + 1))
    assert study.review().disagreements().empty
    assert study.review().actions[-1].reviewer == "Cy"
    assert {label.purity for label in study.audit().labels} == {1}
