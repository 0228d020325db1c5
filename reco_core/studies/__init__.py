"""Several models, settings and seeds on one split."""

from typing import TYPE_CHECKING

from reco_core.lazy import on_first_use

if TYPE_CHECKING:
    from reco_core.studies.comparison import Comparison
    from reco_core.studies.study import compare
else:
    __getattr__ = on_first_use(
        compare="reco_core.studies.study", Comparison="reco_core.studies.comparison"
    )

__all__ = ["Comparison", "compare"]
