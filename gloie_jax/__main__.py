"""The `gloie` command."""

from gloie_jax.registry import BASKETS
from reco_core.cli.main import run


def main() -> None:
    run(BASKETS, "gloie_jax:BasketRecommender")


if __name__ == "__main__":
    main()
