"""The front door: everything that the command and the docks do to a study, they do through this."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from napari_hcft.cohort.entries import Entry
from napari_hcft.errors import HcftError
from napari_hcft.execution.machines import Machines
from napari_hcft.files import PathLike
from napari_hcft.progress import Reporter, silent
from napari_hcft.settings import DatasetName, Recipe, TaskKind
from napari_hcft.slides import Slide
from napari_hcft.slides.tissue import Tissue
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.store.config import write_config
from napari_hcft.store.packs import PackKind
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.inference.prediction import Model, load_round
from napari_hcft.workflow.intake.creation import check_vacant, draft_study, draft_update
from napari_hcft.workflow.intake.findings import Intake
from napari_hcft.workflow.results.evaluation import Evaluation, evaluate
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.results.trials import Question
from napari_hcft.workflow.review.filters import ExportFormat, PatchFilter
from napari_hcft.workflow.review.opening import open_review, rounds_with_selections
from napari_hcft.workflow.rounds.planning import Goal
from napari_hcft.workflow.rounds.running import run_study
from napari_hcft.workflow.snapshot import Snapshot
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import Status, finished_round, read_status

if TYPE_CHECKING:
    from napari_hcft.workflow.results.comparison import Comparison
    from napari_hcft.workflow.review.audit import Audit
    from napari_hcft.workflow.review.merging import Merged
    from napari_hcft.workflow.review.review import Review

INTAKE_LOG = "napari_hcft.intake"


class Study:
    """A study folder. Each action reads it afresh, so edits and other processes' rounds are seen.

    Long calls take `progress`, a function that is given a `Progress` as the work goes on, and may raise to
    cancel it. `device` is "auto", "cpu", "cuda" or "mps", several GPUs as in "cuda:0,cuda:1", or "all".
    `scheduler` is the address of a dask scheduler whose workers share the study's folders.

    Parameters
    ----------
    path : str or Path
        A folder that `Study.create` or `hcft init` has made.

    Examples
    --------
    >>> study = Study.create("study", slides="slides", labels="labels.csv")
    >>> study.run()
    >>> study.evaluate().rounds[0].test.auc
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).resolve()
        self._reread()
        self.intake: Intake | None = None
        """What was found when this object made or last updated the study."""

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @classmethod
    def create(
        cls,
        path: PathLike,
        *,
        slides: PathLike | None = None,
        labels: PathLike | None = None,
        features: PathLike | None = None,
        splits: PathLike | None = None,
        masks: PathLike | None = None,
        dataset: DatasetName | None = None,
        classes: Sequence[str] = (),
        groups: Mapping[str, Sequence[str]] | None = None,
        task: TaskKind = "ordered",
        normal: str | None = None,
        annotations: PathLike | None = None,
        teach_from: PathLike | None = None,
        complete_outlines: bool = False,
        recipe: Recipe = "default",
        settings: Mapping[str, Any] | None = None,
        slide_mpp: float | None = None,
        columns: Mapping[str, str] | None = None,
        skip_unusable: bool = False,
        progress: Reporter = silent,
    ) -> Self:
        """Check slides against a table of labels, make a study of them, and find their tissue.

        Parameters
        ----------
        path : str or Path
            A new folder.
        slides : str or Path
            The folder of slides. It is optional if there are `features`.
        labels : str or Path
            A CSV, TSV or xlsx file with one label per slide.
        features : str or Path, optional
            A folder of features that CLAM, TRIDENT or STAMP made.
        splits : str or Path, optional
            One of CLAM's split files.
        masks : str or Path, optional
            A folder of tissue masks or regions, named after their slides.
        dataset : {"camelyon16", "bracs", "tcga-lung"}, optional
            In place of `labels`, if `slides` is that download.
        classes : sequence of str, optional
            Mildest first. They are needed unless their order is obvious.
        groups : mapping, optional
            The labels that each class stands for, mildest class first.
        task : {"ordered", "subtypes"}
            Whether the classes are grades or alternatives.
        normal : str, optional
            For subtypes, the class that every slide may contain.
        annotations : str or Path, optional
            A folder of lesion outlines, which score heatmaps and never train anything.
        teach_from : str or Path, optional
            A folder of outlines of some training slides, which count as verdicts and score nothing.
        complete_outlines : bool
            Whether those hold every lesion of their slides, so that the rest is normal.
        recipe : {"default", "paper"}
        settings : mapping, optional
            Laid over the recipe, nested as in `study.toml`: `{"patches": {"mpp": 1, "size": 128}}`.
        slide_mpp : float, optional
            The pixel size, in microns, of slides whose files give none or, if all give one, a correction.
        columns : mapping, optional
            The table's "slide", "label", "patient", "split" or "mpp" column, if its name is unusual.
        skip_unusable : bool
            Go on without faulty rows and slides, instead of listing them and writing nothing.

        Returns
        -------
        Study
        """
        path = Path(path).resolve()
        check_vacant(path)
        draft = draft_study(
            slides=slides,
            labels=labels,
            features=features,
            splits=splits,
            masks=masks,
            dataset=dataset,
            classes=classes,
            groups=groups,
            task=task,
            normal=normal,
            annotations=annotations,
            teach_from=teach_from,
            complete_outlines=complete_outlines,
            recipe=recipe,
            settings=settings,
            slide_mpp=slide_mpp,
            columns=columns,
            progress=progress,
        )
        draft.write(path, skip_unusable=skip_unusable, progress=progress)
        study = cls(path)
        study._tell_of(draft.intake)
        return study

    @property
    def settings(self) -> Settings:
        """As they were at the last action."""
        return self.state.settings

    @property
    def slides(self) -> Mapping[str, Entry]:
        """By id, each with its `patient`, `label` (a number, in `settings.task.classes`) and `split`."""
        return self.state.entries

    def configure(self, **changes: Any) -> None:
        """Change settings. Another `recipe` or selection `method` starts from its own values.

        Parameters
        ----------
        **changes
            Nested as in `study.toml`.

        Examples
        --------
        >>> study.configure(seed=1, selection={"clusters": 8})
        """
        config = self._reread().config
        if (settings := config.settings.changed(changes)) != config.settings:
            write_config(self.state.folder.config, replace(config, settings=settings))
            self._reread()

    def update(
        self,
        *,
        labels: PathLike | None = None,
        slides: PathLike | None = None,
        features: PathLike | None = None,
        annotations: PathLike | None = None,
        teach_from: PathLike | None = None,
        complete_outlines: bool | None = None,
        masks: PathLike | None = None,
        slide_mpp: float | None = None,
        columns: Mapping[str, str] | None = None,
        skip_unusable: bool = False,
        progress: Reporter = silent,
    ) -> None:
        """Add slides, correct labels, or point the study at moved folders.

        Parameters
        ----------
        labels : str or Path, optional
            A table whose rows are added to the study's own, or laid over them.
        slides, features, annotations, teach_from : str or Path, optional
            Where these now are.
        complete_outlines, masks, slide_mpp, columns, skip_unusable
            As in `create`.
        """
        draft = draft_update(
            self._reread(),
            labels=labels,
            slides=slides,
            features=features,
            annotations=annotations,
            teach_from=teach_from,
            complete_outlines=complete_outlines,
            masks=masks,
            slide_mpp=slide_mpp,
            columns=columns,
            progress=progress,
        )
        draft.write(self.path, skip_unusable=skip_unusable, progress=progress)
        self._reread()
        self._tell_of(draft.intake)

    def run(
        self,
        rounds: int | None = None,
        *,
        quick: bool = False,
        redo_from: int | None = None,
        review: bool = False,
        device: str = "auto",
        scheduler: str | None = None,
        progress: Reporter = silent,
    ) -> Status:
        """Make the rounds that are missing, resuming whatever was begun, and score the test slides.

        Parameters
        ----------
        rounds : int, optional
            Work until this round exists. By default, until the study has its `rounds` full rounds.
        quick : bool
            New rounds learn on stored features, in seconds. By default one is made, if there is anything new.
        redo_from : int, optional
            Replace this round and all after it.
        review : bool
            Stop as soon as a round has selected its patches. The next call goes on.

        Returns
        -------
        Status
        """
        with Machines.open(device, scheduler, self.path) as machines:
            run_study(self._reread(), Goal(rounds, redo_from, review, quick), machines, progress)
        return self.status()

    def status(self) -> Status:
        """The rounds, what has outdated any of them, and the slides that are left out."""
        return read_status(self._reread())

    def snapshot(self) -> Snapshot:
        """The study as it is now, for a viewer to draw from."""
        return Snapshot(self._reread())

    def evaluate(
        self,
        *,
        all_rounds: bool = False,
        by: str | None = None,
        device: str = "auto",
        scheduler: str | None = None,
        progress: Reporter = silent,
    ) -> Evaluation:
        """Score every round on the validation slides, and round 0 and the best on the test slides.

        Parameters
        ----------
        all_rounds : bool
            Test the other rounds too.
        by : str, optional
            One of the label table's other columns, to give the best round's figures for each of its values.

        Returns
        -------
        Evaluation
            A slide that cannot be scored is counted in `left_out`, and named in `failures`.
        """
        with Machines.open(device, scheduler, self.path) as machines:
            return evaluate(self._reread(), all_rounds, by, machines, progress)

    def report(
        self,
        path: PathLike | None = None,
        *,
        pseudonyms: bool = False,
        device: str = "auto",
        progress: Reporter = silent,
    ) -> Path:
        """Write one self-contained web page about the study.

        Parameters
        ----------
        path : str or Path, optional
            A new `.html` file, or an earlier report. By default, the study's `report.html`.
        pseudonyms : bool
            Replace the ids of slides and patients.

        Returns
        -------
        Path
            The page.
        """
        from napari_hcft.workflow.results.reporting import (  # Loads matplotlib.
            check_report_path,
            write_report,
        )

        path = Path(path or self.path / "report.html")
        check_report_path(path)
        evaluation = self.evaluate(device=device, progress=progress)
        write_report(path, self.state, read_status(self.state), evaluation, Names.of(self.state, pseudonyms))
        return path

    def compare(
        self,
        out: PathLike | None = None,
        *,
        heads: Sequence[str] = (),
        encoders: Sequence[str] = (),
        methods: Sequence[str] = (),
        settings: Mapping[str, Sequence[Any]] | None = None,
        seeds: int = 1,
        folds: int = 0,
        by: str | Sequence[str] = (),
        repeats: int = 0,
        rounds: int | None = None,
        pick: Literal["best", "last"] = "best",
        device: str = "auto",
        scheduler: str | None = None,
        progress: Reporter = silent,
    ) -> "Comparison":
        """Run and test every combination of some choices. What is left empty stays as the study has it.

        Parameters
        ----------
        out : str or Path, optional
            The folder for the tables and the plot. By default, one in the study's `comparisons`.
        heads : sequence of str
        encoders : sequence of str
            Names, or "round-N" for the encoder that the study tuned in that round.
        methods : sequence of {"frozen", "hcft", "bcl", "wsi-ft"}
        settings : mapping, optional
            Values by setting, as in `{"selection.clusters": [5, 10]}`.
        seeds : int
            How many to run each combination with.
        folds : int
            Cross-validate over all patients, in place of the study's test split.
        by : str or sequence of str
            What each fold holds out whole: "patient", "site", or another column. Several are compared.
        repeats : int
            Draw the validation slides, or the folds, anew this many times.
        rounds : int, optional
            The last round of each run.
        pick : {"best", "last"}
            Which of a run's rounds is tested.

        Returns
        -------
        Comparison
        """
        from napari_hcft.workflow.results.comparison import compare  # Loads pandas and matplotlib.

        by = [by] if isinstance(by, str) else by
        question = Question(heads, encoders, methods, settings or {}, seeds, folds, repeats, rounds, pick, by)
        with Machines.open(device, scheduler, self.path) as machines:
            return compare(self._reread(), question, Path(out) if out else None, machines, progress)

    def round(self, number: int | None = None) -> RoundFolder:
        """The files of a finished round: by default, the best."""
        if number is None or number < 0 or not self.state.folder.round(number).find_record():
            number = finished_round(self.state, self.status(), number).round
        return self.state.folder.round(number)

    def model(self, round: int | None = None, *, device: str = "auto") -> Model:
        """A round's model, for new slides: by default, the best round's."""
        return load_round(self._reread(), round, device)

    def scores(self, slide: str, round: int | None = None) -> ScoredSlide | None:
        """A slide's patches, and what a round makes of them.

        Parameters
        ----------
        slide : str
        round : int, optional
            By default, the best.

        Returns
        -------
        ScoredSlide or None
            None unless the round has scored the slide as it is now. `evaluate` scores those that it has not.
        """
        number = self.round(round).number
        return self._reread().scores(number).read(self.state.entry(slide).id)

    def open_slide(self, slide: str) -> Slide:
        """Open one of the study's slides, with the pixel size that the study has for it."""
        return self._reread().open_slide(slide)

    def tissue(self, slide: str) -> Tissue:
        """The slide's painted mask or, if it has none, the detected one."""
        with self.open_slide(slide) as opened:
            return self.state.tissue(slide, opened)

    def keep_tissue(self, slide: str, tissue: Tissue | None) -> None:
        """Use this mask for the slide from now on, or, given None, the detected one again."""
        if tissue is not None and not tissue.mask.any():
            raise HcftError(
                f"The mask for {slide} is empty. To drop a slide, remove its row from slides.csv."
            )
        self._reread().keep_mask(self.state.entry(slide).id, tissue)

    def selections(self) -> list[int]:
        """The rounds, finished or not, that have selected their patches."""
        return list(rounds_with_selections(self.state))

    def review(self, round: int | None = None, *, reviewer: str | None = None) -> "Review":
        """The patches that a round selected, with the verdicts on them.

        Parameters
        ----------
        round : int, optional
            By default, the latest that has selected any.
        reviewer : str, optional
            The name to record with new verdicts. By default, the user who is logged in.

        Returns
        -------
        Review
        """
        return open_review(self._reread(), round, reviewer)

    def pack(
        self,
        path: PathLike,
        *,
        audit: int | None = None,
        disagreements: bool = False,
        count: int = 200,
        round: int | None = None,
        progress: Reporter = silent,
    ) -> int:
        """Write patches to review as one web page, with no id or path in it. By default, the suggested ones.

        Parameters
        ----------
        path : str or Path
            A new `.html` file, or an earlier pack.
        audit : int, optional
            Take a blinded random sample of this many patches instead, equally many of each label.
        disagreements : bool
            Take the patches on which reviewers differ instead. The pack's verdicts settle them.
        count : int
            The most suggested or disputed patches to take.
        round : int, optional
            By default, the latest that has selected any patches.

        Returns
        -------
        int
            How many patches the pack holds.
        """
        from napari_hcft.workflow.results.packing import make_pack  # Loads pandas.

        kind = PackKind.DISAGREEMENTS if disagreements else PackKind.SUGGESTED
        if audit is not None:
            if disagreements:
                raise HcftError("A pack holds an audit or disagreements, not both.")
            kind, count = PackKind.AUDIT, audit
        return make_pack(self._reread(), Path(path), kind, count, round, progress)

    def merge(self, files: PathLike | Sequence[PathLike]) -> "list[Merged]":
        """Take in the verdicts that packs have saved. Each counts once, however often it is merged.

        Parameters
        ----------
        files : str or Path, or a sequence of them
            If any is damaged or another study's, none is merged.

        Returns
        -------
        list of Merged
        """
        from napari_hcft.workflow.review.merging import merge  # Loads pandas.

        given = files if isinstance(files, Sequence) and not isinstance(files, str) else [files]
        return merge(self._reread(), [Path(file) for file in given])

    def audit(self, round: int | None = None) -> "Audit | None":
        """The purity of each of a round's labels, by the verdicts from its audit packs.

        Parameters
        ----------
        round : int, optional
            By default, the latest of which an audit was drawn.

        Returns
        -------
        Audit or None
            None if no audit was drawn.
        """
        from napari_hcft.workflow.review.audit import audit_keys  # Loads pandas.

        if round is None:
            state = self._reread()
            audited = [
                number for number in self.selections() if audit_keys(state, state.folder.round(number))
            ]
            round = max(audited, default=None)
        return None if round is None else self.review(round).audit()

    def export(
        self,
        out: PathLike,
        format: ExportFormat = "patches",
        *,
        round: int | None = None,
        only: PatchFilter | None = None,
        pseudonyms: bool = False,
        device: str = "auto",
        progress: Reporter = silent,
    ) -> int:
        """Write patches, their outlines, heatmaps, lesions, features or the encoder.

        Parameters
        ----------
        out : str or Path
            A new or empty folder.
        format : {"patches", "geojson", "heatmaps", "lesions", "encoder", "clam", "trident", "stamp"}
        round : int, optional
            For patches and outlines, by default the latest that has selected any. Otherwise, the best.
        only : PatchFilter, optional
        pseudonyms : bool
            Replace the ids of slides and patients.

        Returns
        -------
        int
            How many patches, heatmaps, lesions or slides were written.
        """
        from napari_hcft.workflow.results.exporting import Export  # Loads pandas.

        names = Names.of(self._reread(), pseudonyms)
        return Export(self.state, Path(out), only or PatchFilter(), names, device, progress).write(
            format, round
        )

    def _tell_of(self, intake: Intake) -> None:
        self.intake = intake
        for note in (*intake.notes, *intake.unusable):
            logging.getLogger(INTAKE_LOG).warning(note)

    def _reread(self) -> State:
        self.state = State.read(self.path)
        return self.state
