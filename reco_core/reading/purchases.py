"""The columns that say a row is no purchase: a return, a cancellation or a failed order."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from reco_core.reading import roles


class Sign(NamedTuple):
    reason: str
    header: str
    """A pattern for the header's key."""
    value: str
    """A pattern for the cells that rule a row out."""


_NEGATIVE = r"^[^\d]*[-−(][^\d]*[\d.,]*[1-9]|[1-9][\d.,]*-$"  # noqa: RUF001
_UNDONE = "(cancell?ed|returned|refunded|voided|void|cancellation|return|refund)"
SIGNS = {
    "quantity": Sign(
        "a quantity of zero or less",
        "(order|item|product|lineitem)?(quantity|qty|units)(ordered|sold)?|menge|anzahl|cantidad"
        "|quantite|数量",
        _NEGATIVE + "|^0+([.,]0*)?$",
    ),
    "amount": Sign(
        "a negative amount",
        "(order|line|net|grand|total|unit)?(total|amount|price|sales|value|revenue)|金额",
        _NEGATIVE,
    ),
    "status": Sign(
        "a cancellation or return",
        "(order|delivery|payment|financial|fulfill?ment|item|line|transaction)?(status|state)"
        "|(order|transaction|line|record)?type|(订单)?状态",
        r"^((wc|order|fully|payment|delivery|auto|system|admin|customer|user|buyer|merchant"
        r"|restaurant|store|seller|vendor|rider|driver|courier).)?"
        r"(cancel|refund|return(ed|s)?($|[^a-z])|reject|fail|void|declin|timed.?out|storn|annul"
        r"|credit.note|undeliver|not.deliver)|取消|退款|退货",
    ),
    "flag": Sign(
        "a cancellation or return",
        f"(is|was)?{_UNDONE}(flag|at|on|date)?|cancel(date|time)",
        r"^(true|t|yes|y|x|1(\.0)?)$|\d[-/.]\d\d?[-/.]\d|^\d{10,13}$",
    ),
}


def columns(header: Sequence[str]) -> list[tuple[int, str]]:
    """Each such column, with the name of its sign. Amounts count where there is no quantity."""
    found = [
        (column, name)
        for column, cell in enumerate(header)
        for name, sign in SIGNS.items()
        if re.fullmatch(sign.header, roles.key(cell))
    ]
    if any(name == "quantity" for _, name in found):
        return [(column, name) for column, name in found if name != "amount"]
    return found
