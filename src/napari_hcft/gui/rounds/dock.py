"""The Rounds dock."""

from dataclasses import replace

import napari
from qtpy.QtWidgets import QCheckBox, QLabel, QSpinBox

from napari_hcft.errors import HcftError
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.machines_form import MachinesForm
from napari_hcft.gui.parts import (
    Meter,
    button,
    column,
    confirm,
    emphasise,
    folded,
    heading,
    note,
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
from napari_hcft.gui.wording import naming_controls
from napari_hcft.progress import Progress, Stage, duration
from napari_hcft.settings import merged
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.rounds.planning import Goal, PlannedRound, goal_to_update, plan_run
from napari_hcft.workflow.status import Status

_SECTIONS = {"selection": "Choosing patches", "tuning": "Fine-tuning", "head": "Slide classifier"}
_WHEN_SAVED = "Changes are saved when you start a round, here or in Review."


class RoundsDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._settings_shown: Settings | None = None
        self._method_shown = ""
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
            "Start",
            "Work goes on in the background, and can be resumed",
            lambda: self._start(self._goal()),
            primary=True,
        )
        self.cancel_button = button("Cancel", "Stop now. Finished stages are kept.", self.bench.rounds.cancel)
        self.quick_button = quick_round_button(lambda: self._start(Goal(quick=True)))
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
        self.form = SettingsForm(_SECTIONS)
        self.machines = MachinesForm()
        self._results_panel = panel(
            column(heading("On the validation slides"), self.results, self._outdated, self.redo_button)
        )
        self._curves_panel = panel(row(*self.curves.values()))
        self._options = panel(row(QLabel("Up to round"), self.last_round, None, self.stop_for_review))
        layout = column(
            self.situation,
            self._options,
            self.forecast,
            row(self.review_button, self.quick_button, self.start_button, self.cancel_button),
            self.meter,
            self._curves_panel,
            self._results_panel,
            folded("Where to run", self.machines),
            folded("Advanced settings", panel(column(note(_WHEN_SAVED), self.form))),
            None,
        )
        layout.setSpacing(10)
        self._page = self.add_page(scrolling(layout))

    def _connect(self) -> None:
        self.bench.rounds.started.connect(self._on_started)
        self.bench.rounds.message.connect(self._on_progress)
        self.bench.rounds.ended.connect(self._on_ended)
        self.bench.timing.changed.connect(self._update)
        self.results.itemSelectionChanged.connect(self._show_recorded_curves)
        self.last_round.valueChanged.connect(self._update)
        self.form.changed.connect(self._share_choices)
        self.machines.changed.connect(self._share_choices)

    def _share_choices(self) -> None:
        if not self._settings_shown:
            return
        method = {"selection": {"method": self.form.fields["selection.method"].value}}
        if method["selection"]["method"] != self._method_shown:  # Each method has settings of its own.
            selection = self._settings_shown.changed(method).selection
            self._method_shown = selection.method
            self.form.show_section("selection", selection)
        self.bench.unsaved_settings = merged(self.form.changes(), method)
        self.bench.machines = self.machines.values()
        self._update()

    def on_close(self) -> None:
        self.bench.unsaved_settings, self.bench.machines = {}, {}

    def on_visibility(self) -> None:
        if self.in_front:
            self.bench.measure_pace()

    def _on_study_changed(self) -> None:
        settings, status = self.snapshot.settings, self.snapshot.status
        self.show_page(self._page)
        if settings != self._settings_shown:
            self._settings_shown, self._method_shown = settings, settings.selection.method
            for name in _SECTIONS:
                self.form.show_section(name, getattr(settings, name))
            self.bench.unsaved_settings = {}
        self._offer_last_round()
        self.results.show_status(status)
        outdated = next((made for made in status.rounds if made.outdated), None)
        self._outdated.setText(
            f"Round {outdated.round} is outdated: {'; '.join(outdated.outdated)}." if outdated else ""
        )
        self.redo_button.setText(f"Redo from round {outdated.round}" if outdated else "")
        self._results_panel.setVisible(bool(status.rounds))
        if not self.bench.rounds.job:
            self.results.selectRow(len(status.rounds) - 1)
            self._show_recorded_curves()
        self.on_visibility()
        self._update()

    def _offer_last_round(self) -> None:
        """Propose what the command would do, but keep the user's choice while a run is under way."""
        status, wanted = self.snapshot.status, self.last_round.value()
        if not self.bench.rounds.job and status.unfinished_round is None:
            try:
                wanted = max(
                    (each.number for each in plan_run(status, self.snapshot.settings, Goal())), default=0
                )
            except HcftError:  # The forecast says why.
                wanted = 0
        self.last_round.setMinimum(len(status.rounds))
        self.last_round.setValue(wanted)

    def _goal(self) -> Goal:
        return Goal(rounds=self.last_round.value(), review=self.stop_for_review.isChecked())

    def _update(self) -> None:
        if not self.bench.snapshot:
            return
        status, ours = self.snapshot.status, self.bench.rounds.job is not None
        idle = not ours and not status.running
        try:
            settings = self.snapshot.settings.changed(self.bench.unsaved_settings)
            planned = plan_run(status, settings, self._goal())
            forecast = self._forecast_text(settings, planned)
        except HcftError as error:
            planned, forecast = [], naming_controls(str(error))
        situation, action = _in_words(status, planned, ours)
        self.situation.setText(situation)
        self.start_button.setText(action)
        self.start_button.setEnabled(bool(planned))
        emphasise(self.start_button, not status.awaiting_review)
        for widget, shown in (
            (self.start_button, idle),
            (self._options, idle),
            (self.cancel_button, ours),
            (self.quick_button, idle and bool(status.rounds) and not self.snapshot.imported),
            (self.review_button, idle and status.awaiting_review),
            (self._outdated, bool(self._outdated.text())),
            (self.redo_button, idle and bool(self._outdated.text())),
        ):
            widget.setVisible(shown)
        if not ours:
            self.forecast.setText(forecast if idle else "")

    def _forecast_text(self, settings: Settings, planned: list[PlannedRound]) -> str:
        if not (survey := self.bench.timing.survey):
            return self.bench.timing.pending
        expected = survey.forecast(settings, self.snapshot.status, planned)
        free = _size(expected.free_bytes)
        if expected.disk_bytes > expected.free_bytes:
            free = f"only {free}"
        return (
            f"About {duration(expected.seconds)} on {survey.device}.\n"
            f"Needs {_size(expected.disk_bytes)} of disk; {free} is free."
        )

    def _start(self, goal: Goal) -> None:
        self.dismiss_problem()
        self.bench.run_rounds(goal)

    def _on_started(self) -> None:
        self.meter.wait()
        self._update()

    def _redo(self) -> None:
        if goal := goal_to_update(self.snapshot.status):
            question = (
                f"Delete round {goal.redo_from} and all after it, and make them again? Verdicts are kept."
            )
            if confirm(self, "Redo rounds", question):
                self._start(replace(goal, review=self.stop_for_review.isChecked() and not goal.quick))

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


def _in_words(status: Status, planned: list[PlannedRound], ours: bool) -> tuple[str, str]:
    """Where the study stands, and what the start button would do."""
    first = planned[0].number if planned else len(status.rounds)
    if ours or status.running:
        return f"Round {first} is running{'' if ours else ' in another process'}.", ""
    if first < len(status.rounds):
        return f"Round {first} is damaged.", f"Make round {first} again"
    if status.awaiting_review:
        return f"Round {first} has chosen its patches.", f"Go on with round {first}"
    if status.unfinished_round is not None:
        return f"Round {first} was interrupted.", f"Resume round {first}"
    if len(planned) > 1:
        return f"Round {first} is next.", f"Start rounds {first} to {planned[-1].number}"
    return f"Round {first} is next.", f"Start round {first}"


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
