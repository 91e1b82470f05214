"""Messages are written for the command. In napari they name its controls instead of flags."""

import re

_CONTROLS = {
    "--slide-column": "the drop-down “Slide”",
    "--label-column": "the drop-down “Label”",
    "--patient-column": "the drop-down “Patient”",
    "--split-column": "the drop-down “Split”",
    "with --folds 5 --by patient,site": "with “Folds” and “Folds by” in the Compare dock",
    "--slides": "“Slides”",
    "--labels": "“Labels”",
    "--mpp": "pixel size under “Magnification”",
    "--slide-mpp": "“Slides' pixel size”",
    "--weights": "“Weights” under Advanced",
    "--teach-from": "“Teach from” under Advanced",
    "--annotations": "“Annotations” under Advanced",
    "--features": "“Features” under Advanced",
    "--dataset": "“Data set” under Advanced",
    "--group": "“Groups” under Advanced, as",
    "--precision": "the precision",
    "--device": "“Device”",
    "--rounds": "“Rounds”",
    "--folds": "“Folds”",
    "--classes": "the list “Classes”:",
    "--task": "“They are” to say",
    "--redo-from 0": "“Redo” in the Rounds dock",
    "`--redo-from 0`": "“Redo” in the Rounds dock",
    "with `hcft init`": "with “New study” in the Study dock",
    "with `hcft run`": "in the Rounds dock",
    "with `hcft update --slides`": "with “Update” in the Study dock",
}
_FLAGS = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _CONTROLS))})(?=[.,)]*(?:\s|$))")


def naming_controls(message: str) -> str:
    return _FLAGS.sub(lambda found: _CONTROLS[found[0]], message)
