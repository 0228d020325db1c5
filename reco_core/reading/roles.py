"""Which column of a table takes which role, by its header."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reco_core.errors import UserError
from reco_core.settings import ReadOptions

ROLES = ("user", "store", "item", "time", "order")

# For each role: the usual words, then those that count only if no usual one is there.
_STEMS = {
    "user": (
        "user customer cust member client buyer shopper household consumer kunde kunden cliente "
        "usuario 用户 会员 顾客 客户 买家",
        "account email customeremail useremail phone customerphone mobile loyalty loyaltycard "
        "visitor person diner guest",
    ),
    "store": (
        "store restaurant shop merchant outlet poi wmpoi restaurante tienda filiale "
        "商家 门店 店铺 商户 餐厅",
        "vendor seller branch venue kitchen business location res",
    ),
    "item": (
        "item product dish food article goods menuitem lineitem artikel produkt producto produit "
        "商品 菜品 产品",
        "meal prod spu variant",
    ),
    "order": (
        "order invoice basket transaction receipt wmorder bestellung bestell pedido commande 订单",
        "bill ticket cart trans txn purchase sale",
    ),
}
_ID = "id no nr num number nummer code key uuid ref reference 编号 编码 号"
_NAME = "name title description desc label 名称 名"
_ITEM_CODES = "sku skuid stockcode upc ean gtin barcode asin plu itemsku productsku lineitemsku"
_LISTS = (
    "items products dishes foods skus itemids productids itemlist productlist itemlst itemnames "
    "itemsinorder itemsordered ordereditems orderitems lineitems basketitems"
)
_EVENTS = "(order|ordered|orderplaced|placed|purchased?|invoice|transaction|trans|txn|sales?|bill)"
_MOMENTS = "(date|time|datetime|dateandtime|timestamp|ts|dt|at|on|day|hour|timeofday|unix|epoch)"
_UNITS = "(utc|gmt|local|ms|millis|s|seconds|unix|epoch|iso)?"
_TIMES = (
    re.compile(
        f"{_EVENTS}?{_MOMENTS}{_UNITS}|(date|time)of{_EVENTS}|(unix|epoch|utc|local){_MOMENTS}"
        f"|(order)?(placed|ordered)|datum|(uhr)?zeit|bestell(datum|zeit)|fecha|hora|heure"
        "|(下单|订单|交易|购买)?(时间|日期)"
    ),
    re.compile(
        f"(order)?(created?|creation|event|checkout|paid|visit){_MOMENTS}?{_UNITS}|when|tdat"
    ),
)


class Spelling(NamedTuple):
    role: str
    rare: bool
    kind: str
    """"id" (`store_id`), "bare" (`store`) or "name" (`store_name`)."""
    stem: str
    """Empty where the word goes with any stem, as `sku` and `description` do."""


class Choice(NamedTuple):
    columns: tuple[int, ...]
    """One column; for the time, all that may hold a part of it."""
    name: int | None = None
    """The column of display names."""


@functools.lru_cache(maxsize=4096)
def key(header: str) -> str:
    """A header without case, accents, spacing, punctuation or a table's prefix.

    >>> key(" Customer_ID "), key("orders.Store No."), key("Order #")
    ('customerid', 'storeno', 'orderno')
    """
    header = re.sub(r"^(orders|o)\.(?=\w)", "", header.strip()).replace("#", "no")
    return "".join(c for c in unicodedata.normalize("NFKD", header.casefold()) if c.isalnum())


def is_list(header: str) -> bool:
    """Whether the header says that a cell lists several items."""
    return key(header) in _LISTS.split()


@functools.cache
def _spellings() -> dict[str, Spelling]:
    known = {word: Spelling("item", False, "id", "") for word in _ITEM_CODES.split()}
    known |= {word: Spelling("item", False, "bare", "item") for word in _LISTS.split()}
    known["description"] = Spelling("item", True, "name", "")
    known["uid"] = Spelling("user", False, "id", "user")
    for role, tiers in _STEMS.items():
        for rare, stem in ((bool(n), s) for n, tier in enumerate(tiers) for s in tier.split()):
            known[stem] = Spelling(role, rare, "bare", stem)
            for word in (f"id{stem}", *(stem + suffix for suffix in _ID.split())):
                known[word] = Spelling(role, rare, "id", stem)
            for suffix in _NAME.split() if role != "order" else ():
                known[stem + suffix] = Spelling(role, rare, "name", stem)
    return known


@functools.lru_cache(maxsize=4096)
def _spelling(header: str) -> Spelling | None:
    word = key(header)
    for rare, pattern in enumerate(_TIMES):
        if pattern.fullmatch(word):
            return Spelling("time", bool(rare), "bare", "")
    return _spellings().get(word)


class Roles:
    """Finds columns by the user's flags, else by the training run's, else by usual spellings."""

    def __init__(self, options: ReadOptions, inherited: ReadOptions | None = None) -> None:
        self._given = {role: getattr(options, f"{role}_column") for role in ROLES}
        self._earlier = {role: getattr(inherited, f"{role}_column", None) for role in ROLES}

    def score(self, row: Sequence[str]) -> int:
        """How many roles the row would name, if it were the header."""
        row = [cell for cell in row if len(cell) < 200]
        usual = {spelling.role for cell in row if (spelling := _spelling(cell))}
        return len(usual | {role for role in ROLES if self._named(role, row)})

    def header_row(self, rows: Sequence[Sequence[str]]) -> int:
        """The first of the rows that name the most roles; if none does, of the fullest rows."""
        ranks = [self.score(row) for row in rows]
        if not any(ranks):
            ranks = [sum(bool(cell.strip()) for cell in row) for row in rows]
        return ranks.index(max(ranks))

    def choose(
        self,
        where: str,
        header: Sequence[str],
        required: Iterable[str],
        optional: Iterable[str],
        *,
        is_log: bool,
    ) -> dict[str, Choice]:
        """The columns of each role that the table has.

        Only in a log does a rare spelling take an optional role: a store's `phone` is no user.
        """
        named = {role: self._named(role, header) for role in (*required, *optional)}
        taken = {column for columns in named.values() for column in columns}
        chosen = {}
        for role, columns in named.items():
            if (given := self._given[role]) and not columns:
                near = difflib.get_close_matches(given, header, n=1)
                fix = f"did you mean {near[0]!r}?" if near else f"choose from {listed(header)}"
                raise UserError(f"{where}: --{role}_column={given} is not a column; {fix}")
            found = {
                column: spelling
                for column, cell in enumerate(header)
                if (spelling := _spelling(cell)) and spelling.role == role
                if column in columns or column not in taken
                if is_log or role in required or not spelling.rare
            }
            if not columns and given != "" and self._earlier[role] != "":
                columns = _best(role, found)
            if role == "order" and len({found[n].stem for n in columns if n in found}) == 1:
                # `Order ID` and `Order number` tell the same orders apart.
                columns = tuple(n for n in columns if key(header[n]).endswith("id")) or columns
            if len(columns) > 1 and role != "time":
                raise undecided(where, role, [header[column] for column in columns])
            if columns:
                chosen[role] = Choice(columns, _name_column(role, columns[0], found))
            elif role in required:
                raise UserError(
                    f"{where}: no {role} column among {listed(header)}; "
                    f"head one {role!r}, or name it with --{role}_column"
                )
        return chosen

    def _named(self, role: str, header: Sequence[str]) -> tuple[int, ...]:
        name = self._earlier[role] if self._given[role] is None else self._given[role]
        if not name:
            return ()
        if (whole := _find(name, header)) or role != "time":
            return whole
        parts = [_find(part, header) for part in name.split(",")]
        return sum(parts, ()) if all(parts) else ()


def undecided(where: str, role: str, headers: Sequence[str]) -> UserError:
    fix = f"choose with --{role}_column" if len(set(headers)) > 1 else "rename one"
    return UserError(f"{where}: {listed(headers, ' or ')} could be the {role}; {fix}")


def listed(headers: Sequence[str], joint: str = ", ") -> str:
    shown = [repr(header[:40]) for header in headers if header]
    return joint.join(shown[:20] or ["no columns"]) + (", ..." if len(shown) > 20 else "")


def _find(name: str, header: Sequence[str]) -> tuple[int, ...]:
    exact = tuple(column for column, cell in enumerate(header) if cell == name)
    return exact or tuple(n for n, cell in enumerate(header) if key(cell) == key(name) != "")


def _best(role: str, found: dict[int, Spelling]) -> tuple[int, ...]:
    """The columns that could take a role. A name yields to the id of the same thing."""
    usual = {column: one for column, one in found.items() if not one.rare}
    if role == "time":
        return tuple(found)
    found = usual or found
    for kind in ("id", "bare", "name"):
        if stems := {one.stem for one in found.values() if one.kind == kind}:
            return tuple(
                column
                for column, one in found.items()
                if one.kind == kind
                or (one.kind == "bare" and stems.isdisjoint({one.stem, ""}) and role != "item")
            )
    return ()


def _name_column(role: str, column: int, found: dict[int, Spelling]) -> int | None:
    """Names of stores and items are kept to be shown. Those of people are not."""
    own = found.get(column, Spelling(role, False, "id", ""))
    if role not in ("store", "item") or own.kind == "name":
        return None
    names = [
        (one.rare, one.kind != "name", other)
        for other, one in found.items()
        if other != column and one.kind != "id"
        if role == "item" or own.stem in ("", one.stem)
    ]
    return min(names)[-1] if names else None


def is_rare(header: str) -> bool:
    """Whether the header takes its role only for want of a more usual one."""
    spelling = _spelling(header)
    return spelling is not None and spelling.rare
