"""What an evaluation's history says."""

from datetime import datetime

from evalflow.model.experiment import RunFacts
from evalflow.model.record import Record


class FailingSince(Record):
    """A case that misses a scorer in the newest run, and the first run of that streak."""

    case: str
    scorer: str
    run_id: str
    started: datetime
    runs: int
    ever_passed: bool
    """False if the streak is as long as the comparable history, so it may be longer."""


class Flakiness(Record):
    """A case that went back and forth on a scorer while neither was edited."""

    case: str
    scorer: str
    flips: int
    passes: int
    runs: int


class Trend(Record):
    runs: list[RunFacts]
    """Oldest first. In a report, the last is the run itself."""
    failing: list[FailingSince]
    """Newest streak first."""
    flakiest: list[Flakiness]
    """Most flips first."""
