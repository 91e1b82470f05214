"""A stateful property: whatever is done to a study, in whatever order, three things hold.

1. What is shown as current equals what a new study of the same inputs gives.
2. Every verdict is on its own slide's content, unless that has left or its tissue has been erased since.
3. No patient who is tested was learnt from.

`Bench` keeps its own account of the slides and verdicts, and knows a slide by the whole of its file.
"""

import json
import random
import shutil
from contextlib import suppress
from hashlib import sha256
from itertools import count

import numpy as np
import pytest
import tifffile
from scenes import PATCH, edit_rows, make_tiny_study, read_rows, write_tiff

from napari_hcft import HcftError, Study

# Enough slides are left alone for the study to stay trainable.
CHANGEABLE = [f"{label}_{index}.tif" for label in ("normal", "tumor") for index in (0, 1, 6, 7)]
DISPOSABLE = ("sources.json", "tissue/*.png", "features/*/*.h5", "rounds/*/*.*", "rounds/*/scores/*.h5")


class Bench:
    def __init__(self, folder, cohort, encoder, seed):
        self.random, self.folder, self.numbers = random.Random(seed), folder, count()
        self.slides = shutil.copytree(cohort, folder / "cohort") / "slides"
        self.study = make_tiny_study(folder / "study", self.slides.parent, encoder, annotations=None)
        self.table, self.quick = self.study.path / "slides.csv", seed % 2 == 1
        self.verdicts, self.erased, self.learnt = {}, set(), {}
        self.references, self.compared = {}, 0
        self.run()

    def rows(self):
        return read_rows(self.table)

    def pick(self):
        return self.random.choice([row for row in self.rows() if row["file"] in CHANGEABLE])

    def content(self, row):
        return sha256((self.slides / row["file"]).read_bytes()).hexdigest()

    def edit(self, row, **changes):
        edit_rows(self.table, **{row["slide_id"]: changes})

    # The edits

    def rescan(self):
        path = self.slides / self.pick()["file"]
        pixels = tifffile.imread(path)
        pixels[PATCH:-PATCH, PATCH:-PATCH, 0] -= np.uint8(1 + next(self.numbers) % 9)
        write_tiff(path, pixels)

    def swap_files(self):
        first, second = (self.slides / name for name in self.random.sample(CHANGEABLE, 2))
        content = first.read_bytes()
        first.write_bytes(second.read_bytes())
        second.write_bytes(content)

    def rename(self):
        number = next(self.numbers)
        self.edit(self.pick(), slide_id=f"a{number}", patient_id=f"patient {number}")

    def swap_ids(self):
        first, second = self.random.sample(self.rows(), 2)
        swapped = {a["slide_id"]: {"slide_id": b["slide_id"]} for a, b in ((first, second), (second, first))}
        edit_rows(self.table, **swapped)

    def relabel(self):
        row = self.pick()
        self.edit(row, label="tumor" if row["label"] == "normal" else "normal")

    def move(self):
        row = self.pick()
        split = "test" if row["split"] == "train" else "train"
        for each in self.rows():
            if each["patient_id"] == row["patient_id"]:
                self.edit(each, split=split)

    def join_patients(self):
        row, other = self.pick(), self.pick()
        self.edit(row, patient_id=other["patient_id"], split=other["split"])

    def repaint(self):
        row = self.pick()
        tissue = self.study.tissue(row["slide_id"])
        tissue.mask[: len(tissue.mask) // 2] = False
        self.erased ^= {self.content(row)}
        self.study.keep_tissue(row["slide_id"], tissue if self.content(row) in self.erased else None)

    def configure(self):
        number = self.random.randint(1, 3)
        changes = [{"seed": number}, {"head": {"max_epochs": number}}, {"tuning": {"batch_size": 8 * number}}]
        self.study.configure(**self.random.choice([*changes, {"selection": {"base_count": number + 2}}]))

    def judge(self, undo=False):
        if not (review := self.review()):
            return
        row, x, y = self.pick(), *(PATCH * self.random.randint(1, 6) for _ in "xy")
        review.judge(
            review.patch_at(row["slide_id"], x, y), verdict := self.random.choice(["unsure", "artefact"])
        )
        if undo:
            self.run()
            review.undo()
        else:
            self.verdicts.setdefault((self.content(row), x, y), []).append(
                (verdict, self.content(row) in self.erased)
            )

    def undo(self):
        self.judge(undo=True)

    def damage(self):
        if paths := sorted(self.study.path.glob(self.random.choice(DISPOSABLE))):
            path = self.random.choice(paths)
            if self.random.random() < 0.5:
                path.unlink()
            else:
                path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    def delete_round(self):
        shutil.rmtree(self.study.path / "rounds" / self.random.choice("01"), ignore_errors=True)

    def run(self):
        """As the command advises: run, and then replace whatever is outdated."""
        for _ in range(2):
            first = next((made.round for made in self.study.status().rounds if made.outdated), None)
            status = self.study.run(1, quick=self.quick, redo_from=first)
        assert [made.outdated for made in status.rounds] == [[], []]
        used = [row for row in self.rows() if row["split"] != "test"]
        for made in status.rounds:
            self.learnt.setdefault(
                made.record.plan.id, {*map(self.content, used), *(r["patient_id"] for r in used)}
            )

    # The properties

    def review(self):
        with suppress(HcftError):  # Its selection is damaged or gone.
            return self.study.review()

    def reference(self, verdicts):
        """A new study of the same inputs, and of the verdicts that the round knew."""
        inputs = [self.study.path / "study.toml", self.table, *sorted(self.study.path.glob("masks/*.png"))]
        key = (*(path.read_bytes() for path in inputs), *map(self.content, self.rows()), *sorted(verdicts))
        if key not in self.references:
            path = self.folder / f"reference-{len(self.references)}"
            for name in ("masks", "verdicts"):
                (path / name).mkdir(parents=True)
            for each in inputs:
                shutil.copy(each, path / each.relative_to(self.study.path))
            lines = [
                line for log in self.study.path.glob("verdicts/*") for line in log.read_text().splitlines()
            ]
            known = [line for line in lines if json.loads(line)["id"] in verdicts]
            (path / "verdicts" / "known.jsonl").write_text("\n".join(known))
            self.references[key] = Study(path)
            self.references[key].run(1, quick=self.quick)
            self.references[key].evaluate(all_rounds=True)
        return self.references[key]

    def check_what_is_current(self):
        snapshot = self.study.snapshot()
        current = [made for made in snapshot.status.rounds if not made.outdated]
        if not current:
            return
        tuning = current[-1].record.tuning
        reference = self.reference(tuning.verdicts if tuning else []).snapshot()
        for made in current:
            for slide in snapshot.slides:
                if shown := snapshot.scores(slide, made.round):
                    expected = reference.scores(slide, made.round)
                    assert np.array_equal(shown.grid.coords, expected.grid.coords)
                    assert shown.scores.heatmap(1) == pytest.approx(expected.scores.heatmap(1), abs=1e-5)
                    self.compared += 1

    def check_verdicts(self):
        if not (review := self.review()):
            return
        ids, expected = {self.content(row): row["slide_id"] for row in self.rows()}, {}
        for (content, x, y), verdicts in self.verdicts.items():
            for verdict, was_erased in verdicts:
                erased_since = content in self.erased and not was_erased and y < 4 * PATCH
                if content in ids and not erased_since:
                    expected[ids[content], x, y] = verdict
        judged = review.patches.query("source != 'model'")
        assert {(p.slide, p.x, p.y): p.verdict for p in judged.itertuples()} == expected

    def check_tested_patients(self):
        status = self.study.status()
        if status.best_round is None:
            return
        tests = [row for row in self.rows() if row["split"] == "test"]
        for made, result in zip(status.rounds, self.study.evaluate(all_rounds=True).rounds, strict=True):
            learnt = self.learnt[made.record.plan.id]
            seen = {
                row["patient_id"] for row in self.rows() if {self.content(row), row["patient_id"]} & learnt
            }
            if not made.damaged:
                unseen = sum(row["patient_id"] not in seen for row in tests)
                assert (result.test.slides if result.test else 0) == unseen


EDITS = [
    *(Bench.rescan, Bench.swap_files, Bench.rename, Bench.swap_ids, Bench.relabel, Bench.move),
    *(Bench.join_patients, Bench.repaint, Bench.configure, Bench.judge, Bench.judge, Bench.judge, Bench.undo),
    *(Bench.damage, Bench.damage, Bench.delete_round),
]


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits(seed, cohort, tiny_encoder, tmp_path):
    bench = Bench(tmp_path, cohort, tiny_encoder, seed)
    for step, edit in enumerate(bench.random.sample(EDITS, len(EDITS))):
        edit(bench)
        bench.check_what_is_current()
        bench.check_verdicts()
        if step % 4 == 3:
            bench.check_tested_patients()
            bench.run()
            bench.check_what_is_current()
    assert bench.compared > 100
    assert bench.verdicts
