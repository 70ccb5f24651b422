"""Token cards: what fresh input, cached input and output each cost."""

from pathlib import Path
from typing import Annotated

import msgspec
import pandas as pd

from kerneljudge.config import project_file, project_settings, read_toml
from kerneljudge.errors import InputError
from kerneljudge.study.table import TOKENS

_Price = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Card(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fresh_input: _Price
    cached_input: _Price
    output: _Price


DEFAULT_CARD = "billed"
CARDS = {
    "billed": Card(1, 0.1, 1),
    "effective": Card(1, 0, 1),
    "total": Card(1, 1, 1),
    "api-priced": Card(1, 0.1, 5),
}


def find_card(name: str) -> Card:
    """A built-in card, one registered in pyproject.toml, or a TOML file."""
    if name in CARDS:
        return CARDS[name]
    registered = project_settings("plot", "cost-models")
    if name not in registered and not Path(name).is_file():
        known = ", ".join([*CARDS, *registered])
        raise InputError(f"--cost-model {name}: choose one of {known}, or name a TOML file.")
    try:
        card = msgspec.convert(
            registered[name] if name in registered else read_toml(Path(name)), Card
        )
    except msgspec.ValidationError as error:
        raise InputError(f"{project_file() if name in registered else name}: {error}.") from None
    if not any(msgspec.structs.astuple(card)):
        raise InputError(f"--cost-model {name}: every weight is zero.")
    return card


def cost(episodes: pd.DataFrame, card: Card) -> "pd.Series[float]":
    """Price each episode. NaN where a priced part is blank, or all are zero: none is free."""
    prices = msgspec.structs.astuple(card)
    total = pd.Series(0.0, index=episodes.index)
    for name, price in zip(TOKENS, prices, strict=True):
        if price:
            total += price * episodes[name]
    if len(set(prices)) == 1:  # only such a card can price a total whose parts are unknown
        total = total.fillna(prices[0] * episodes["tokens_total"])
    return total.where(total > 0)
