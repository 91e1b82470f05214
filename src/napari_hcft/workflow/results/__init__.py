"""What a study shows and hands over: evaluation, the report, exports and comparisons."""
