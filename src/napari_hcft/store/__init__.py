"""The study folder and the model file on disk. `docs/reference/study-folder.md` describes the formats."""
