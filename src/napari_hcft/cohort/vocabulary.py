"""What label tables call their columns, their splits and a value that is missing."""

import re
import unicodedata
from functools import lru_cache

# Each column's usual names, likeliest first, as `plain` gives them.
COLUMN_NAMES = {
    "slide": (
        *("slideid", "slide", "slidename", "wsi", "wsiid", "wsifilename"),
        *("filename", "file", "imageid", "image", "id", "name"),
        *("slideno", "slidenr", "slidenumber"),
    ),
    "label": (
        *("label", "class", "diagnosis", "slidelabel", "wsilabel"),
        *("category", "target", "finaldiagnosis"),
    ),
    "patient": (
        "patientid",
        # In GDC's tables these hold the barcode, and case_id holds a UUID.
        *("casesubmitterid", "casessubmitterid", "bcrpatientbarcode"),
        *(
            who + what
            for who in ("patient", "case", "subject", "participant", "donor", "pat")
            for what in ("id", "", "no", "nr", "num", "number", "code", "barcode")
        ),
        *("ptid", "ptno", "pid", "mrn"),  # A bare pT is a stage.
    ),
    "split": ("split", "splitinfo", "set", "subset", "partition"),
    "mpp": ("mpp", "slidempp", "micronsperpixel"),
    "file": ("file",),
    "features": ("features",),
}

# These stay among the table's other columns.
SITE_NAMES = (
    *("site", "siteid", "sitename", "tissuesourcesite", "tss", "hospital", "hospitalid", "institution"),
    *("centre", "center", "centreid", "centerid", "medicalcentre", "medicalcenter", "dataprovider"),
    *("lab", "laboratory", "scanner", "scannerid", "scannermodel"),
)

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_NO_LABEL = {
    *("--", "'--", "?", ".", "n/a", "n.a.", "nan", "<na>", "null", "\\n", "missing"),
    *("not available", "not applicable", "not reported", "not evaluated", "not allowed to collect"),
    *("[not available]", "[not applicable]", "[not evaluated]", "[unknown]", "[discrepancy]", "[pending]"),
    *("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!", "#spill!", "#nv"),
}
# These can be classes, as "-" is beside "+", but not patients, splits or pixel sizes.
_NO_VALUE = _NO_LABEL | {"", "na", "none", "unknown", "-", "–", "—"}
_AS_ABOVE = {'"', "''", "〃", "^", "ditto", "idem", "same", "as above", "same as above"}


def plain(name: str) -> str:
    """A name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


@lru_cache(1024)
def split_named(text: str) -> str | None:
    """The split that a cell or a heading names, as 'train', 'val' or 'test'."""
    return _SPLIT_NAMES.get(plain(text).removesuffix("set"))


def marks_no_label(label: str) -> bool:
    """Whether a label only says that there is none. 'NA' and 'None' can be classes."""
    return label.casefold() in _NO_LABEL


def marks_no_value(cell: str) -> bool:
    """Whether a cell is blank, says that its value is missing, or only points to another."""
    text = cell.casefold()
    return text in _NO_VALUE or text in _AS_ABOVE
