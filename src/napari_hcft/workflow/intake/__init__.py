"""Making and updating a study, with every problem named before any compute."""
