"""Tokens and what they cost."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import ConfigDict, Field, NonNegativeInt

from evalflow.model.record import Record, optional


class Usage(Record):
    """What one or more model calls used."""

    model_config = ConfigDict(extra="forbid")

    input_tokens: NonNegativeInt = 0
    """All of the input, cached or not."""
    output_tokens: NonNegativeInt = 0
    cache_read_tokens: NonNegativeInt = optional(0)
    cache_write_tokens: NonNegativeInt = optional(0)
    model: str | None = optional()
    cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """Dollars. `None` is an unknown price, which is not the same as free."""

    def priced(self) -> Self:
        """With its cost filled in, if that is missing and the model's list price is known."""
        if self.cost is not None or self.model is None:
            return self
        import genai_prices  # slow to import, and most runs need no price

        tokens = genai_prices.Usage(**self.model_dump(exclude={"model", "cost"}))
        try:
            price = genai_prices.calc_price(tokens, self.model)
        except (LookupError, ValueError):
            return self
        return self.model_copy(update={"cost": float(price.total_price)})


def total(usages: Iterable[Usage | None]) -> Usage | None:
    """The sum, whose cost is unknown if any part's is. `None` if nothing was reported."""
    parts = [usage.priced() for usage in usages if usage is not None]
    if not parts:
        return None
    costs = [part.cost for part in parts if part.cost is not None]
    models = {part.model for part in parts}
    return Usage(
        input_tokens=sum(part.input_tokens for part in parts),
        output_tokens=sum(part.output_tokens for part in parts),
        cache_read_tokens=sum(part.cache_read_tokens for part in parts),
        cache_write_tokens=sum(part.cache_write_tokens for part in parts),
        model=models.pop() if len(models) == 1 else None,
        cost=sum(costs) if len(costs) == len(parts) else None,
    )
