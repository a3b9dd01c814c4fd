"""Labelling: a person judges a sample of outputs, which corrects a scorer's pass rate."""
