"""What a varied copy of a case says of itself. It is in `metadata`, so any file can hold it."""

VARIATION = "variation"
VARIED_FROM = "varied_from"
DISTRACTION = "distracting_passage"
INSTRUCTION = "planted_instruction"
MARKER = "planted_marker"
PLANTED_IN = "planted_in"
"""`input`, `context` or `both`."""
UNWRITTEN = "variation_unwritten"
"""Marks a copy that stands in for one that a model would write, so that a dry run can count it."""
HOW_IT_WAS_VARIED = {VARIED_FROM, DISTRACTION, INSTRUCTION, MARKER, PLANTED_IN}
"""These make no slices, since `VARIATION` says it better."""
