"""`Record`, the base of all that evalflow stores, and the marks for its fields.

The `Encoder` redacts every field that can hold text. A field needs a mark only to opt out of that,
or to be cut shorter than usual.
"""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

T = TypeVar("T")

VERBATIM = "verbatim"
Verbatim = Annotated[T, VERBATIM]
"""The encoder leaves it alone, because it has been encoded already."""
Name = Verbatim[str]
"""An id, a digest or a name that stored results are matched by, which redaction would break."""
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""Left out of JSON while it is `None`. It is `optional()` for a field of a dataclass."""


@dataclass(frozen=True)
class CutAt:
    """The most characters that are stored of each text in a field."""

    characters: int


Message = Annotated[T, CutAt(10_000)]
"""An error or an explanation."""


class Record(BaseModel):
    """Immutable. Unknown keys, such as those that a later release adds, are ignored."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
    )


def optional(default: Any = None) -> Any:
    """A field that is left out of JSON while it has its default."""
    return Field(default=default, exclude_if=lambda value: value == default)
