"""A model's figures beside the counting baselines', in the layout of `metrics.json`."""

from collections.abc import Mapping
from typing import Any

from reco_core.data.splits import Holdout
from reco_core.evaluation.evaluator import NEGATIVES, Evaluator
from reco_core.evaluation.summary import Measurement
from reco_core.run import Recipe
from reco_core.serving.scorer import Scorer


def recipe_evaluator(recipe: Recipe, held: Holdout, flops: float) -> Evaluator:
    options = recipe.options
    return Evaluator(held, recipe.task.catalogue, options.seed, flops, options.ranked_targets)


def measure_with_baselines(
    recipe: Recipe, scorer: Scorer, evaluator: Evaluator
) -> dict[str, Measurement]:
    """By model name, all on the same targets and negatives."""
    held = evaluator.holdout
    results = {recipe.model: evaluator.measure(scorer)}
    for name in (recipe.task.personal, recipe.task.popular):
        if name not in results:
            baseline = recipe.baseline(name, held.crowd, held.history)
            results[name] = evaluator.measure(baseline, beside=scorer.model)
    return results


def describe(recipe: Recipe, results: Mapping[str, Mapping[str, Measurement]]) -> dict[str, Any]:
    """`results` has "valid", "test" or both."""

    def figures(name: str) -> dict[str, dict[str, float]]:
        return {p: results[p][name].figures if p in results else {} for p in ("valid", "test")}

    dataset, log = recipe.dataset, recipe.dataset.orders
    names = next(iter(results.values()))
    return {
        "model": recipe.model,
        **figures(recipe.model),
        "baselines": {name: figures(name) for name in names if name != recipe.model},
        "data": {
            "source": dataset.source,
            "simulated": dataset.simulated,
            "orders": len(log),
            "users": len(log.users),
            "stores": len(log.stores),
            "items": len(log.items),
        },
    }


def caveats(figures: Mapping[str, float]) -> list[str]:
    """Sentences on which held-out orders the figures cover, and how the others were treated."""
    sentences = {
        "unknown_user_orders": "orders are by users with no earlier order, and are not targets",
        "unknown_store_orders": "orders are at stores with no earlier order, and are not targets",
        "later_baskets": "baskets come after their user's first held-out one, and are not targets",
        "single_basket_users": "users have one basket only, and are not targets",
        "unknown_target_items": "target items were never seen before, and count as misses",
        "targets_short_of_negatives": (
            f"targets have fewer than {NEGATIVES} stores left to sample, and use them all"
        ),
    }
    said = [f"{figures[key]:,} {text}." for key, text in sentences.items() if figures.get(key)]
    for key, protocol in (("ranked_targets", "whole-catalogue"), ("sampled_targets", "1 + 99")):
        if figures.get(key, figures["targets"]) < figures["targets"]:
            said.append(
                f"The {protocol} figures are of a seeded sample of {figures[key]:,} targets."
            )
    return said
