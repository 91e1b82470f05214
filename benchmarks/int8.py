"""What int8 does to a model's test results: the same weights, with features in either precision.

python benchmarks/int8.py STUDY ROUND
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score

from napari_hcft import Study, load_model
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.store.model_file import read_model_weights, read_spec, write_model
from napari_hcft.workflow.results.truth import Truth

if __name__ == "__main__":
    study, number = Study(sys.argv[1]), int(sys.argv[2])
    entries, truth, source = study.state.in_splits("test"), Truth(study.state), study.round(number).model
    spec = read_spec(source)
    with TemporaryDirectory() as scratch:
        quantised = spec.model_copy(update={"encoder": spec.encoder.model_copy(update={"int8": True})})
        write_model(path := Path(scratch) / "int8.safetensors", quantised, read_model_weights(source))
        predictions = load_model(path).predict([study.state.slide_path(entry.id) for entry in entries])
    lesions = np.concatenate([patch_truth(p.grid, truth.outlines(p.slide)) >= 0 for p in predictions])
    for title, results in (("stored", [study.scores(e.id, number) for e in entries]), ("int8", predictions)):
        slides = roc_auc_score([e.label for e in entries], [r.scores.slide_probability[1] for r in results])
        patches = roc_auc_score(lesions, np.concatenate([r.scores.heatmap(1) for r in results]))
        print(f"{title}: slide AUC {slides:.4f}, patch AUC {patches:.4f}")
