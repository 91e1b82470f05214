"""Using a trained model on new slides."""
