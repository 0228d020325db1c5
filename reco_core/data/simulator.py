"""Simulated takeaway orders, with the tastes that were planted in them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reco_core.data import periods, ragged
from reco_core.data.dataset import Dataset
from reco_core.data.orders import Orders
from reco_core.data.simulator_names import CUISINES, dish_ids, store_ids
from reco_core.data.vocabulary import Vocabulary
from reco_core.errors import UserError
from reco_core.settings import Settings, setting

PRESETS: dict[str, dict[str, int]] = {
    "demo": {},
    "mt_small": {"users": 56_887, "stores": 4_059, "foods": 5_952, "orders": 180_283, "days": 8},
    "mt_large": {
        "users": 385_381,
        "stores": 18_770,
        "foods": 17_111,
        "orders": 1_492_164,
        "days": 8,
    },
}
"""The last two have the sizes of the DPVP paper's data sets."""

_PERIODS = len(periods.PERIODS)
_FIRST_DAY = np.datetime64("2021-03-01", "s").astype(np.int64)
_ORDERS_BY_HOUR = np.array(
    [3, 2, 1, 1, 1, 1, 3, 8, 12, 9, 12, 28, 24, 10, 6, 5, 8, 19, 22, 14, 11, 9, 7, 5]
)
_SAME_PERIOD = 0.8  # Of habits, the share that look back within the order's own period.
_TOP_UPS = 6  # Rounds of draws that fill a basket, as a dish drawn twice counts once.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulatorSettings(Settings):
    """The size of a simulated city, and how its people choose."""

    users: int = setting(1_500, "Users; each has an order.", low=1)
    stores: int = setting(150, "Stores; each has an order.", low=1)
    foods: int = setting(288, "Dishes; each is in an order.", low=1)
    orders: int | None = setting(None, "Orders. Default: ten for each user.", low=1)
    days: int = setting(28, "Days, from 1 March 2021.", low=1, high=36_500)
    seed: int = setting(0, "Seed of every random choice.", low=0)
    foods_per_order: float = setting(2.0, "Mean dishes in an order.", low=1, high=100)
    neighbourhood_stores: int = setting(50, "Stores in a neighbourhood.", low=1)
    roaming: float = setting(0.1, "Chance of looking in the next neighbourhood.", low=0, high=1)
    habit: float = setting(0.25, "Chance of going back to an earlier store.", low=0, high=1)
    dish_taste: float = setting(
        0.25, "Otherwise, chance of seeking the favourite dish of the period.", low=0, high=1
    )
    period_taste: float = setting(
        0.4, "Otherwise, chance of seeking the favourite cuisine of the period.", low=0, high=1
    )
    dish_habit: float = setting(0.6, "Chance that a dish is one of the usual.", low=0, high=1)
    skew: float = setting(0.7, "Power-law exponent of store and dish popularity.", low=0, high=3)
    user_skew: float = setting(0.4, "Power-law exponent of user activity.", low=0, high=3)


class Truth(NamedTuple):
    """What was planted. Ids are rows of the orders' vocabularies; cuisines, of `CUISINES`."""

    user_neighbourhood: np.ndarray
    """int [users]. Neighbourhoods form a ring."""
    store_neighbourhood: np.ndarray
    """int [stores]."""
    store_cuisine: np.ndarray
    """int [stores]."""
    dish_cuisine: np.ndarray
    """int [foods]."""
    menus: np.ndarray
    """int [entries, 2]: each distinct (store, dish) on sale."""
    period_taste: np.ndarray
    """int [users, 4]: each user's favourite cuisine in each period."""
    dish_taste: np.ndarray
    """int [users, 4]: each user's favourite dish in each period, which is of that cuisine."""


@dataclasses.dataclass(frozen=True, eq=False)
class Simulation:
    settings: SimulatorSettings
    dataset: Dataset
    truth: Truth

    def table(self) -> pd.DataFrame:
        """The log as a shop would export it: `order,user,store,time,item`, oldest line first."""
        log = self.dataset.orders
        sequence = np.argsort(log.time, kind="stable")
        number, lines = ragged.members(log.starts, sequence)
        order = sequence[number]
        return pd.DataFrame(
            {
                "order": number + 1,
                "user": log.users.ids[log.user[order]],
                "store": log.stores.ids[log.store[order]],
                "time": log.time[order].astype("datetime64[s]"),
                "item": log.items.ids[log.item[lines]],
            }
        )


def simulate(preset: str = "demo", **settings: Any) -> Simulation:
    """Simulates one of `PRESETS`, with any of `SimulatorSettings` changed.

    >>> log = simulate(users=40, stores=8, foods=30, orders=300).dataset.orders
    >>> len(log), len(log.users), len(log.stores), len(log.items)
    (300, 40, 8, 30)
    """
    if preset not in PRESETS:
        raise UserError(f"the simulator has no preset {preset!r}; choose {', '.join(PRESETS)}")
    chosen = SimulatorSettings.build(PRESETS[preset] | settings, owner="the simulator")
    least = max(chosen.users, chosen.stores)
    count = chosen.orders or max(10 * chosen.users, least)
    if count < least:
        raise UserError(f"--orders={count} leaves users or stores idle; give at least {least}")
    city = _City(chosen)
    dataset = Dataset(city.orders(count), f"{preset} (simulated)", simulated=True)
    return Simulation(chosen.replace(orders=count), dataset, city.truth)


class _Urns:
    """Weighted draws from many urns at once. Each value lies in the urn of its integer key."""

    def __init__(self, keys: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        keys, values, weights = (a.ravel() for a in np.broadcast_arrays(keys, values, weights))
        sequence = np.argsort(keys, kind="stable")
        keys, weights = keys[sequence], weights[sequence]
        urn = np.cumsum(ragged.run_starts(keys)) - 1
        share = weights / np.bincount(urn, weights)[urn]
        # The urn with key k covers k..k + 1 of the line, so one search finds urn and value.
        self._edges = keys + np.clip(np.cumsum(share) - share - urn, 0, 1 - 1e-6)
        self._edges[ragged.run_starts(keys)] = keys[ragged.run_starts(keys)]
        self._keys, self._values = keys, values[sequence]

    def draw(self, keys: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """A value for each key, chosen by a number in [0, 1); -1 where there is no such urn."""
        found = np.searchsorted(self._edges, keys + uniform * (1 - 1e-6), side="right") - 1
        return np.where(self._keys[found] == keys, self._values[found], -1)


class _City:
    """Stores, their menus, and users with tastes."""

    def __init__(self, settings: SimulatorSettings) -> None:
        self.settings, self.rng = settings, np.random.default_rng(settings.seed)
        self.cuisines = int(np.clip(min(settings.stores, settings.foods) // 4, 1, len(CUISINES)))
        self.neighbourhoods = max(1, settings.stores // settings.neighbourhood_stores)
        self.users = Vocabulary.of(f"user{i + 1}" for i in range(settings.users))
        self.stores, store_cuisine = self._named(store_ids(settings.stores, self.cuisines))
        self.dishes, dish_cuisine = self._named(dish_ids(settings.foods, self.cuisines))
        place = self.rng.permutation(settings.stores) % self.neighbourhoods
        home = self.rng.integers(self.neighbourhoods, size=settings.users)
        store_appeal = self._power_law(settings.stores, settings.skew)
        dish_appeal = self._power_law(settings.foods, settings.skew)
        menus = self._menus(store_cuisine, dish_cuisine, dish_appeal)

        store, (seller, dish), period = np.arange(settings.stores), menus.T, np.arange(_PERIODS)
        hours = np.array([cuisine.appeal for cuisine in CUISINES])[store_cuisine]
        dish_hours = dish_appeal[:, None] * self.rng.lognormal(size=(settings.foods, _PERIODS))
        self.by_period = _Urns(
            place[:, None] * _PERIODS + period, store[:, None], store_appeal[:, None] * hours
        )
        self.by_cuisine = _Urns(place * self.cuisines + store_cuisine, store, store_appeal)
        self.by_dish = _Urns(place[seller] * settings.foods + dish, seller, store_appeal[seller])
        self.menu = _Urns(seller[:, None] * _PERIODS + period, dish[:, None], dish_hours[dish])

        liked = self._draw(self.by_period, home[:, None] * _PERIODS + period)
        favourite = self._draw(self.menu, liked * _PERIODS + period)
        self.truth = Truth(
            home, place, store_cuisine, dish_cuisine, menus, store_cuisine[liked], favourite
        )

    def orders(self, count: int) -> Orders:
        user, time = self._occasions(count)
        period = periods.period_of(periods.hour_of(periods.minutes(time)))
        store = self._stores(user, period)
        order, dish = np.divmod(self._baskets(user, period, store), self.settings.foods)
        return Orders(
            users=self.users,
            stores=self.stores,
            items=self.dishes,
            user=user.astype(np.int32),
            store=store.astype(np.int32),
            time=time,
            starts=ragged.starts_of(np.bincount(order, minlength=count)),
            item=dish.astype(np.int32),
        )

    def _named(self, ids: list[str]) -> tuple[Vocabulary, np.ndarray]:
        """The ids' vocabulary, and the cuisine of each of its rows."""
        vocabulary = Vocabulary.of(ids)
        return vocabulary, np.argsort(vocabulary.rows(ids)) % self.cuisines

    def _power_law(self, count: int, exponent: float) -> np.ndarray:
        """Shares that fall with a random rank; the top thousandth is flattened, as in real logs."""
        weights = (self.rng.permutation(count) + 1 + count / 1000) ** -exponent
        return weights / weights.sum()

    def _draw(self, urns: _Urns, keys: np.ndarray) -> np.ndarray:
        return urns.draw(keys, self.rng.random(keys.shape))

    def _chance(self, probability: float, count: int) -> np.ndarray:
        return self.rng.random(count) < probability

    def _any_with(self, labels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """For each wanted label, a random row that has it."""
        return self._draw(_Urns(labels, np.arange(len(labels)), np.ones(1)), wanted)

    def _menus(
        self, store_cuisine: np.ndarray, dish_cuisine: np.ndarray, appeal: np.ndarray
    ) -> np.ndarray:
        """Each store sells dishes of its cuisine, the popular ones most often. All are on sale."""
        foods = self.settings.foods
        dish = np.arange(foods)
        seller = np.repeat(np.arange(len(store_cuisine)), int(6 * self.settings.foods_per_order))
        drawn = self._draw(_Urns(dish_cuisine, dish, np.sqrt(appeal)), store_cuisine[seller])
        stocked = self._any_with(store_cuisine, dish_cuisine)
        cells = _distinct(seller * foods + drawn, stocked * foods + dish)
        return np.stack(np.divmod(cells, foods), axis=1)

    def _occasions(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Who orders and when, sorted by both. Each user keeps to some periods more than others."""
        users, hour = self.settings.users, np.arange(24)
        activity = self._power_law(users, self.settings.user_skew)
        user = np.repeat(np.arange(users), 1 + self.rng.multinomial(count - users, activity))
        share = np.bincount(periods.period_of(hour), _ORDERS_BY_HOUR) / _ORDERS_BY_HOUR.sum()
        routine = self.rng.dirichlet(4 * share, size=users).cumsum(axis=1)
        period = (self.rng.random((count, 1)) > routine[user, :-1]).sum(axis=1)
        hours = self._draw(_Urns(periods.period_of(hour), hour, _ORDERS_BY_HOUR), period)
        day = self.rng.integers(self.settings.days, size=count)
        second = day * periods.DAY + hours * 3600 + self.rng.integers(3600, size=count)
        span = self.settings.days * periods.DAY
        return user, _FIRST_DAY + np.sort(user * span + second) % span

    def _stores(self, user: np.ndarray, period: np.ndarray) -> np.ndarray:
        """Each order's store: a fresh choice, or the store of an earlier order."""
        store = self._fresh_choices(user, period)
        source = self._habits(user, period)
        # Each store is given one order, from about its own neighbourhood.
        by_home = np.argsort(self.truth.user_neighbourhood[user], kind="stable")
        given = by_home[np.arange(len(self.stores)) * len(user) // len(self.stores)]
        store[given] = np.argsort(self.truth.store_neighbourhood, kind="stable")
        source[given] = given
        while not np.array_equal(source, further := source[source]):
            source = further
        return store[source]

    def _fresh_choices(self, user: np.ndarray, period: np.ndarray) -> np.ndarray:
        """A store nearby: for the favourite dish, for the favourite cuisine, or a popular one."""
        settings, truth, count = self.settings, self.truth, len(user)
        step = self._chance(settings.roaming, count) * self.rng.choice([-1, 1], count)
        place = (truth.user_neighbourhood[user] + step) % self.neighbourhoods
        store = np.full(count, -1)
        for chance, urns, keys in (
            (
                settings.dish_taste,
                self.by_dish,
                place * settings.foods + truth.dish_taste[user, period],
            ),
            (
                settings.period_taste,
                self.by_cuisine,
                place * self.cuisines + truth.period_taste[user, period],
            ),
            (1.0, self.by_period, place * _PERIODS + period),
        ):
            seeking = (store < 0) & self._chance(chance, count)
            store[seeking] = self._draw(urns, keys[seeking])
        return store

    def _habits(self, user: np.ndarray, period: np.ndarray) -> np.ndarray:
        """The earlier order that each order copies, most likely a recent one; or else itself."""
        count = len(user)
        source, occasion = np.arange(count), user * _PERIODS + period
        recency = self.rng.random(count) ** 2

        def earlier(group: np.ndarray) -> np.ndarray:
            sequence = np.argsort(group, kind="stable")
            back = np.ceil(ragged.places(group[sequence]) * recency).astype(np.int64)
            found = np.empty_like(source)
            found[sequence] = sequence[source - back]
            return found

        alike = earlier(occasion)
        copied = np.where(self._chance(_SAME_PERIOD, count), alike, earlier(user))
        return np.where(self._chance(self.settings.habit, count), copied, source)

    def _baskets(self, user: np.ndarray, period: np.ndarray, store: np.ndarray) -> np.ndarray:
        """Sorted, distinct `order * foods + dish`."""
        settings, count = self.settings, len(user)
        size = 1 + self.rng.poisson(settings.foods_per_order - 1, count)
        # A user's usual dishes are fixed draws: at one store and period they give the same dishes.
        usual = self.rng.random((settings.users, int(2 * settings.foods_per_order)))
        cells = _distinct(self._first_sales(store), self._favourites(user, period, store))
        for top_up in range(_TOP_UPS):
            short = size - np.bincount(cells // settings.foods, minlength=count)
            order = np.repeat(np.arange(count), np.maximum(short, 0))
            uniform = self.rng.random(len(order))
            if top_up == 0:
                kept = usual[user[order], ragged.places(order) % usual.shape[1]]
                uniform = np.where(self._chance(settings.dish_habit, len(order)), kept, uniform)
            dish = self.menu.draw(store[order] * _PERIODS + period[order], uniform)
            cells = _distinct(cells, order * settings.foods + dish)
        return cells

    def _first_sales(self, store: np.ndarray) -> np.ndarray:
        """Cells that put each dish in one order, at a store that sells it."""
        (seller, sold), dish = self.truth.menus.T, np.arange(self.settings.foods)
        return self._any_with(store, seller[self._any_with(sold, dish)]) * len(dish) + dish

    def _favourites(self, user: np.ndarray, period: np.ndarray, store: np.ndarray) -> np.ndarray:
        """Cells of the user's favourite dish of the period, wherever the store sells it."""
        foods, (seller, sold) = self.settings.foods, self.truth.menus.T
        dish = self.truth.dish_taste[user, period]
        on_sale = pd.Index(store * foods + dish).isin(seller * foods + sold)
        return np.flatnonzero(on_sale) * foods + dish[on_sale]


def _distinct(*parts: np.ndarray) -> np.ndarray:
    """The sorted union."""
    values = np.sort(np.concatenate(parts))
    return values[ragged.run_starts(values)]
