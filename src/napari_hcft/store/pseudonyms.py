"""Names for slides and patients that say nothing outside the study."""

import csv
import hmac
import secrets
from collections.abc import Iterable
from pathlib import Path

from napari_hcft.cohort.entries import Entry
from napari_hcft.errors import HcftError
from napari_hcft.files import unprotect_cell, write_csv, write_text


class Pseudonyms:
    """They are the same in every export of a study. The key to them stays in its `pseudonyms` folder."""

    def __init__(self, study: Path, entries: Iterable[Entry]) -> None:
        secret = study / "pseudonyms" / "secret"
        if not secret.exists():
            write_text(secret, secrets.token_hex(32))
        key = secret.read_bytes()

        def alias(kind: str, name: str) -> str:
            return f"{kind}-{hmac.digest(key, f'{kind} {name.casefold()}'.encode(), 'sha256').hex()[:12]}"

        rows = [(e.id, alias("slide", e.id), e.patient, alias("patient", e.patient)) for e in entries]
        self.slides = {row[0]: row[1] for row in rows}
        self.patients = {row[2]: row[3] for row in rows}
        table = secret.with_name("key.csv")
        # Earlier exports may hold slides that have left the study since.
        try:
            earlier = list(csv.reader(table.read_text("utf-8").splitlines()))[1:] if table.exists() else []
        except UnicodeDecodeError as error:
            raise HcftError(f"{table}: is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        every = dict.fromkeys([*(tuple(map(unprotect_cell, row)) for row in earlier), *rows])
        write_csv(table, ("slide_id", "slide_pseudonym", "patient_id", "patient_pseudonym"), every)
