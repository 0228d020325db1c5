"""The `dpvp` command."""

from dpvp_jax.registry import STORES
from reco_core.cli.main import run


def main() -> None:
    run(STORES, "dpvp_jax:StoreRecommender")


if __name__ == "__main__":
    main()
