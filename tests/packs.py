"""Reading a review pack, and answering it without a browser."""

import json
import re
import secrets

from napari_hcft.exchange.pack import Answers
from napari_hcft.store.packs import read_key

AUDIT_CHOICES = {"normal": 0, "tumor": 1, "tumor hard negative": 0, "unsure": 2, "artefact": 3}


def content_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text("utf-8"))[1])


def key_of(study, page):
    return read_key(study.path / "packs", content_of(page)["id"])


def save(path, key, reviewer, choices):
    """A file as a pack saves it, with one of its buttons pressed for each of the first patches."""
    steps = [
        {"id": secrets.token_hex(8), "time": 1, "kind": "verdict", "patch": n, "choice": choice, "target": ""}
        for n, choice in enumerate(choices)
    ]
    answers = Answers(pack=key.id, reviewer=reviewer, steps=steps, checksum=0)
    answers.checksum = answers.expected_checksum()
    path.write_text(answers.model_dump_json(indent=1), "utf-8")
    return path
