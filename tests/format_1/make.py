"""Writes `study.tar.xz`. Run it in `tests`, with version 0.3.0 (commit a5df5de) installed.

    PYTHONPATH=. python format_1/make.py

The study has synthetic slides, a painted mask, simulated verdicts, rounds 0 (frozen), 1 (full) and 2 (quick),
and a round 3 that awaits review. `expected.json` holds what 0.3.0 made of it.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path
from tempfile import mkdtemp

import scenes
import tifffile

from napari_hcft import load_model

archive = Path(__file__).resolve().with_name("study.tar.xz")
os.chdir(mkdtemp())
cohort = scenes.make_cohort(Path("study/cohort"))
for slide in cohort.glob("slides/*"):
    scenes.write_tiff(slide, tifffile.imread(slide), compression="jpeg")  # To keep the archive small.
study = scenes.make_tiny_study("study", cohort, scenes.write_tiny_encoder(Path("study/encoder")))
study.configure(encoder={"name": "study/encoder"}, tuning={"max_epochs": 5}, rounds=2)
tissue = study.tissue("normal_1")
tissue.mask[: len(tissue.mask) // 2] = False
study.keep_tissue("normal_1", tissue)
study.run(1)

review = study.review(reviewer="simulated")
review.judge(review.patch_at("tumor_0", 100, 100), "relabel", "tumor")
review.judge(review.patch_at("normal_0", 170, 200), "relabel", "tumor look-alike")
review.judge(review.patch_at("tumor_1", 40, 40), "artefact")
review.judge(review.patches.query("slide == 'normal_2'"), "relabel", "normal", bulk=True)
review.judge(review.patch_at("tumor_2", 40, 40), "unsure")
review.undo()
study.run(quick=True)
evaluation = study.evaluate(all_rounds=True)
study.run(3, review=True)

columns = ["slide", "x", "y", "label", "source", "verdict"]
predictions = [load_model(study.round(n).model).predict(cohort / "slides/tumor_7.tif")[0] for n in range(3)]
expected = {
    "best_round": evaluation.best_round,
    "test_loss": [made.test.loss for made in evaluation.rounds],
    "patch_auc": [made.test.patch_auc for made in evaluation.rounds],
    "patches": {n: study.review(n).patches[columns].to_numpy().tolist() for n in (1, 2, 3)},
    "probability": [each.probability["tumor"] for each in predictions],
    "heatmap": [each.scores.heatmap(1).tolist() for each in predictions],
}
Path("study/expected.json").write_text(json.dumps(expected))
shutil.rmtree("study/contact-sheets")
with tarfile.open(archive, "w:xz") as tar:
    tar.add("study")
