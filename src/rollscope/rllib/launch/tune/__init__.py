"""Ray Tune: algorithms as trainables, and what Tune has dropped since older programs were written."""
