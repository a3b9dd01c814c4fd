"""Variations: copies of cases with a change that should not change the result."""
