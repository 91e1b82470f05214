import napari
from qtpy.QtWidgets import QCheckBox, QLabel, QMessageBox, QSpinBox

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.background import Worker
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.machines_form import MachinesForm
from napari_hcft.gui.parts import (
    Meter,
    button,
    column,
    emphasise,
    folded,
    heading,
    panel,
    quick_round_button,
    row,
    scrolling,
    text,
    tip,
)
from napari_hcft.gui.rounds.curves import LossCurves
from napari_hcft.gui.rounds.results import ResultsTable
from napari_hcft.gui.settings_form import SettingsForm
from napari_hcft.progress import Progress, Stage, duration
from napari_hcft.settings import merged, validated
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.rounds.forecast import Survey

_WHEN_SAVED = "Changes are saved when you start a round from this dock."


class RoundsDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._survey: Survey | None = None
        self._surveyed: object = None
        self._settings_shown: Settings | None = None
        self._surveyor = Worker(self)
        self._create_controls()
        self._connect()
        self.follow_study(self.bench.study_changed, self._on_study_changed)

    def _create_controls(self) -> None:
        self.situation, self.forecast, self.meter = heading(), text(), Meter()
        self.last_round = QSpinBox(
            maximum=100, toolTip=tip("Round 0 uses the encoder as it is. Each later round fine-tunes it.")
        )
        self.stop_for_review = QCheckBox("Stop for review", checked=True)
        self.stop_for_review.setToolTip(
            tip("Pause when a round has chosen its patches, so that you can correct them first")
        )
        self.start_button = button(
            "Start", "Work goes on in the background, and can be resumed", self._start, primary=True
        )
        self.cancel_button = button("Cancel", "Stop now. Finished stages are kept.", self.bench.rounds.cancel)
        self.quick_button = quick_round_button(lambda: self._start(quick=True))
        self.review_button = button(
            "Review the patches",
            "Correct the pseudo-labels",
            lambda: self.bring_forward("Review"),
            primary=True,
        )
        self._outdated = text()
        self.redo_button = button("Redo", "Replace the outdated rounds. Verdicts are kept.", self._redo)
        self.results = ResultsTable()
        self.curves = {
            Stage.TUNE: LossCurves("Encoder loss by epoch"),
            Stage.HEAD: LossCurves("Head loss by epoch"),
        }
        self.form = SettingsForm({"selection": "Choosing patches", "tuning": "Fine-tuning", "head": "Head"})
        self.machines = MachinesForm()
        self._results_panel = panel(
            column(heading("On the validation slides"), self.results, self._outdated, self.redo_button)
        )
        self._curves_panel = panel(row(*self.curves.values()))
        self._options = panel(row(QLabel("Up to round"), self.last_round, None, self.stop_for_review))
        layout = column(
            *(
                self.situation,
                self._options,
                self.forecast,
                row(self.review_button, self.quick_button, self.start_button, self.cancel_button),
            ),
            *(
                self.meter,
                self._curves_panel,
                self._results_panel,
                folded("Where to run", self.machines),
                folded("Advanced settings", panel(column(text(_WHEN_SAVED), self.form))),
                None,
            ),
        )
        layout.setSpacing(10)
        self._page = self.add_page(scrolling(layout))

    def _connect(self) -> None:
        self.bench.rounds.started.connect(self._on_started)
        self.bench.rounds.message.connect(self._on_progress)
        self.bench.rounds.ended.connect(self._on_ended)
        self._surveyor.ended.connect(self._on_surveyed)
        self.results.itemSelectionChanged.connect(self._show_recorded_curves)
        self.last_round.valueChanged.connect(self._update)
        self.form.changed.connect(self._update)

    def on_visibility(self) -> None:
        """Timing this machine loads torch in a worker, so it waits until someone looks."""
        if (
            not (self.in_front and self.bench.snapshot)
            or self.bench.rounds.job
            or self.snapshot.status.running
        ):
            return
        snapshot = self.snapshot
        subject = (snapshot.path, snapshot.settings.patches, snapshot.settings.encoder, len(snapshot.slides))
        if subject != self._surveyed:
            self._surveyed, self._survey = subject, None
            self._surveyor.start(snapshot.survey)
            self._update()

    def _on_surveyed(self, ended: Ended) -> None:
        self._survey = ended.result
        if ended.error:
            self.show_problem(ended.error)
        self._update()

    def _on_study_changed(self) -> None:
        settings, status = self.snapshot.settings, self.snapshot.status
        self.show_page(self._page)
        if settings != self._settings_shown:
            self._settings_shown = settings
            self.form.show_settings(settings)
        following = len(status.rounds)
        if following != self.last_round.minimum() or not self.bench.rounds.job:
            begun = self.bench.rounds.job or status.unfinished_round is not None
            quick_rounds = 0 if self.snapshot.imported else status.quick_rounds
            wanted = self.last_round.value() if begun else settings.rounds + quick_rounds
            self.last_round.setMinimum(following)
            self.last_round.setValue(wanted)
        self.results.show_status(status)
        outdated = next((made for made in status.rounds if made.outdated), None)
        self._outdated.setText(
            f"Round {outdated.round} is outdated: {'; '.join(outdated.outdated)}." if outdated else ""
        )
        self.redo_button.setText(f"Redo from round {outdated.round}" if outdated else "")
        self._results_panel.setVisible(bool(status.rounds))
        if not self.bench.rounds.job:
            self.results.selectRow(following - 1)
            self._show_recorded_curves()
        self.on_visibility()
        self._update()

    def _update(self) -> None:
        if not self.bench.snapshot:
            return
        status, ours = self.snapshot.status, self.bench.rounds.job is not None
        following, last = len(status.rounds), self.last_round.value()
        situation, action = f"Round {following} is next.", f"Start round {following}"
        if ours or status.running:
            situation = f"Round {following} is running{'' if ours else ' in another process'}."
        elif status.awaiting_review:
            situation, action = f"Round {following} has chosen its patches.", f"Go on with round {following}"
        elif status.unfinished_round is not None:
            situation, action = f"Round {following} was interrupted.", f"Resume round {following}"
        elif last > following:
            action = f"Start rounds {following} to {last}"
        idle = not ours and not status.running
        self.situation.setText(situation)
        self.start_button.setText(action)
        emphasise(self.start_button, not status.awaiting_review)
        for widget, shown in (
            (self.start_button, idle),
            (self._options, idle),
            (self.cancel_button, ours),
            (self.quick_button, idle and following > 0 and not self.snapshot.imported),
            (self.review_button, idle and status.awaiting_review),
            (self._outdated, bool(self._outdated.text())),
            (self.redo_button, idle and bool(self._outdated.text())),
        ):
            widget.setVisible(shown)
        if not ours:
            self.forecast.setText(self._forecast_text(last) if idle else "")

    def _forecast_text(self, last: int) -> str:
        if not self._survey:
            return "Timing this machine…" if self._surveyor.job else ""
        try:
            settings = validated(
                Settings, merged(self.snapshot.settings.model_dump(), self.form.values()), "Settings"
            )
        except HcftError as error:
            return str(error)
        expected = self._survey.forecast(settings, self.snapshot.status, last)
        room = "only " * (expected.disk_bytes > expected.free_bytes)
        return (
            f"About {duration(expected.seconds)} on {self._survey.device}.\n"
            f"Needs {_size(expected.disk_bytes)} of disk; {room}{_size(expected.free_bytes)} is free."
        )

    def _start(self, **asked: object) -> None:
        study, changes = self.study, self.form.values()
        usual = {"rounds": self.last_round.value(), "review": self.stop_for_review.isChecked()}
        options = self.machines.values() | (asked if asked.get("quick") else usual | asked)
        self.dismiss_problem()
        self.background.run(
            lambda: study.configure(**changes), lambda _: self.bench.run_rounds(**options), topic="start"
        )

    def _on_started(self) -> None:
        if self._surveyor.job:
            self._surveyor.abandon()
            self._surveyed = None
        self.meter.wait()
        self._update()

    def _redo(self) -> None:
        rounds = self.snapshot.status.rounds
        first = next(made.round for made in rounds if made.outdated)
        full_rounds = sum(not made.record.quick for made in rounds[first:])
        question = f"Delete round {first} and all after it, and make them again? Verdicts are kept."
        if QMessageBox.question(self, "Redo rounds", question) == QMessageBox.StandardButton.Yes:
            self._start(
                redo_from=first, **({"rounds": first + full_rounds - 1} if full_rounds else {"quick": True})
            )

    def _on_progress(self, progress: Progress) -> None:
        self.meter.advance(progress)
        if progress.device:
            self.forecast.setText(f"Working on {progress.device}.")
        if progress.stage in self.curves:
            self._curves_panel.show()
            self.curves[progress.stage].show_epochs(progress.epochs)
        if progress.stage == Stage.TUNE:
            self.curves[Stage.HEAD].show_epochs(())

    def _on_ended(self, ended: Ended) -> None:
        self.meter.hide()
        if ended.error:
            self.show_problem(ended.error)
        self._update()

    def _show_recorded_curves(self) -> None:
        rounds, chosen = self.snapshot.status.rounds, self.results.currentRow()
        trained = 0 <= chosen < len(rounds) and not rounds[chosen].record.quick
        self._curves_panel.setVisible(trained)
        if trained:
            record = rounds[chosen].record
            self.curves[Stage.TUNE].show_epochs(record.tuning.epochs if record.tuning else ())
            self.curves[Stage.HEAD].show_epochs(record.head.epochs)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
