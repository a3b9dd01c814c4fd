"""Comparison: which of several subjects, or of several stored runs, does best."""
