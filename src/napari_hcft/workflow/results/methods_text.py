"""How a round was made, for a paper's methods section. Folders on this machine are left out."""

from collections.abc import Sequence
from pathlib import Path

from napari_hcft.settings import Section
from napari_hcft.store.rounds import Record

_METHOD_NAMES = {"hcft": "HC-FT", "bcl": "BCL", "wsi-ft": "WSI-FT"}


def methods_paragraph(records: Sequence[Record]) -> str:
    """Of the last of these rounds, which start with round 0."""
    last, settings = records[-1], records[-1].plan.settings
    encoder, patches = Path(settings.encoder.name).name, settings.patches
    if settings.encoder.imported_width:
        sentences = [f"Patch features from {encoder} were imported."]
    else:
        sentences = [
            f"Tissue was tiled into patches of {patches.size} pixels at {patches.mpp:g} µm per pixel, "
            f"which were encoded with {encoder}."
        ]
    sentences.append(
        f"A multiple-instance classifier ({settings.head.name}) was trained on the labels of "
        f"{len(last.trained_on)} slides, with {len(last.validated_on)} more for validation. "
        "No patient was in two splits."
    )
    quick, method = sum(record.quick for record in records), _METHOD_NAMES[settings.selection.method]
    if full := len(records) - 1 - quick:
        sentences.append(
            f"The encoder was fine-tuned in {full} round(s) of {method}, by the {settings.recipe} recipe, "
            "and the classifier was trained anew after each."
        )
    if quick:
        sentences.append(f"In {quick} round(s), only the patch classifier was fitted, on stored features.")
    if last.tuning:
        count = len(last.tuning.verdicts)
        taught = f"{count} verdict(s) or outlined slide(s)" if count else "no verdict or outline"
        sentences.append(f"Besides the slide labels, the last round learnt from {taught}.")
    sentences.append(
        f"Round {len(records) - 1} was chosen on the validation slides. Intervals are 95% percentile "
        "intervals from 1,000 bootstrap samples of patients. "
        f"We used napari-hcft {last.versions['napari-hcft']}."
    )
    return " ".join(sentences)


def methods_table(record: Record) -> dict[str, str]:
    def described(section: Section) -> str:
        values = {
            name: Path(value).name if name in ("name", "weights") and value else value
            for name, value in section
        }
        unused = () if values.get("auxiliary") == "cdne" else ("cdne_",)
        return ", ".join(
            f"{name} = {' / '.join(value) if isinstance(value, tuple) else value}"
            for name, value in values.items()
            if value is not None and not name.startswith(unused)
        )

    settings = record.plan.settings
    sections = {name.capitalize(): described(value) for name, value in settings if isinstance(value, Section)}
    if settings.encoder.imported_width:
        sections["Patches"] = "As in the imported feature files"
    versions = ", ".join(f"{package} {version}" for package, version in record.versions.items())
    return sections | {
        "Recipe": settings.recipe,
        "Seed": str(settings.seed),
        "Device": record.device,
        "Versions": versions,
        "Finished": f"{record.finished:%Y-%m-%d}",
    }
