"""The simulator's cuisines, and readable ids for any number of stores and dishes."""

from collections.abc import Sequence
from typing import NamedTuple


class Cuisine(NamedTuple):
    store: str
    """What its stores are called."""
    appeal: tuple[float, float, float, float]
    """How much it is wanted in each of `periods.PERIODS`."""
    dishes: str
    """Separated by commas."""


CUISINES = (
    Cuisine("Noodle Bar", (1, 3, 2, 1), "ramen,udon,pho,laksa,chow mein,dan dan noodles"),
    Cuisine("Bakery", (8, 1, 0.5, 0.2), "croissant,bagel,muffin,brioche,scone,toastie"),
    Cuisine("Grill", (0.1, 0.5, 2, 8), "lamb skewers,ribs,kebab,wings,satay,grilled fish"),
    Cuisine("Rice Kitchen", (0.3, 5, 2, 0.5), "fried rice,bibimbap,donburi,pilaf,paella,risotto"),
    Cuisine("Pizzeria", (0.1, 1, 4, 2), "margherita,calzone,marinara,focaccia,lasagne,gnocchi"),
    Cuisine("Dim Sum", (6, 1, 1, 1), "congee,bao,wontons,siu mai,spring rolls,potstickers"),
    Cuisine("Burgers", (0.5, 2, 2, 4), "cheeseburger,fries,hot dog,nuggets,sliders,onion rings"),
    Cuisine("Curry House", (0.1, 2, 4, 1), "korma,biryani,dal,naan,samosa,vindaloo"),
    Cuisine("Salad Bar", (1, 4, 1, 0.1), "caesar salad,poke,falafel,hummus,tabbouleh,wrap"),
    Cuisine("Cafe", (5, 2, 1, 0.5), "latte,milk tea,mocha,pancakes,waffles,porridge"),
    Cuisine("Sushi", (0.1, 2, 3, 1), "nigiri,maki,sashimi,tempura,miso soup,onigiri"),
    Cuisine("Taqueria", (0.5, 1, 2, 4), "tacos,burrito,nachos,quesadilla,tamales,churros"),
)
_SIGNS = (
    *("Golden", "Lucky", "Corner", "Harbour", "Sunny", "Old Town", "Garden", "Station"),
    *("Riverside", "Happy", "Market", "Little", "Royal", "Lantern", "Park", "Bridge"),
)
_STYLES = ("classic", "house", "large", "deluxe")


def store_ids(count: int, cuisines: int) -> list[str]:
    """Distinct names; the i-th is of cuisine `i % cuisines`.

    >>> store_ids(3, cuisines=2)
    ['Golden Noodle Bar', 'Golden Bakery', 'Lucky Noodle Bar']
    """
    names = [[f"{sign} {cuisine.store}" for sign in _SIGNS] for cuisine in CUISINES[:cuisines]]
    return _dealt(names, count)


def dish_ids(count: int, cuisines: int) -> list[str]:
    """Distinct names; the i-th is of cuisine `i % cuisines`."""
    names = [
        [f"{style} {dish}" for style in _STYLES for dish in cuisine.dishes.split(",")]
        for cuisine in CUISINES[:cuisines]
    ]
    return _dealt(names, count)


def _dealt(piles: Sequence[Sequence[str]], count: int) -> list[str]:
    """Takes a name from each pile in turn. Once they run out, they come again with a number."""
    names = [name for layer in zip(*piles, strict=True) for name in layer]
    places = (divmod(i, len(names)) for i in range(count))
    return [f"{names[place]} {lap + 1}" if lap else names[place] for lap, place in places]
