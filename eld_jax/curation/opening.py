"""What a selection and a mixture both start from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from eld_jax.analysis.reading import Reading
from eld_jax.analysis.sets import Sets
from eld_jax.curation.pool import Pool
from eld_jax.curation.pool_views import shared_views
from eld_jax.errors import InputError
from eld_jax.measures.scorers.choice import ScorerChoice, ScorerLike
from eld_jax.notices import notice

if TYPE_CHECKING:
    from eld_jax.curation.pool_content import PoolContent

COVERAGE, QUANTILE = "coverage", "quantile"


class Opening:
    """Whatever is wrong with the inputs is raised on making it, before any image is scored."""

    def __init__(
        self,
        pools: Any,
        scorer: ScorerLike,
        columns: Sequence[str | None],
        reading: Reading,
        method: str | None,
        content: bool,
        encoder: str | None,
    ):
        self._audit, self._method, self._seed = None, method, reading.seed
        self._wants_views = not isinstance(scorer, ScorerChoice) or scorer.views
        if content or encoder is not None:
            if method not in (None, COVERAGE):
                raise InputError(f"--content is for the coverage method, not for {method}")
            from eld_jax.analysis.audit import ContentAudit  # The rest needs no JAX.

            self._audit, self._method = ContentAudit(reading, encoder), COVERAGE
        self.sets = Sets.open(
            pools, [scorer], columns, self._audit.reading if self._audit else reading
        )
        if self._audit:
            self._audit.prepare(self.sets)

    def content(self, pool: Pool) -> "PoolContent | None":
        if self._audit is None:
            return None
        from eld_jax.curation.pool_content import PoolContent

        return PoolContent(pool, self._audit, self._seed)

    def method_and_views(self, pool: Pool) -> tuple[str, list[str]]:
        """Where none was named, the method is coverage if there are views."""
        if not self._wants_views or self._method not in (None, COVERAGE):
            return self._method or QUANTILE, []
        if not (views := shared_views(pool)) and any(s.candidate.views for s in pool.sources):
            sets = (
                each for source in pool.sources for each in (source.candidate, source.reference)
            )
            lacking = next((each.name for each in sets if not each.views), "a source")
            notice(f"{lacking} has no views, so only the whole image's energy is matched")
        return self._method or (COVERAGE if views else QUANTILE), views
