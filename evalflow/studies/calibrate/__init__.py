"""Calibration: compares the verdicts of scorers with labels, and suggests thresholds."""
