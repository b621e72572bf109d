"""What the name of a column, an array or a file says about the numbers in it."""

import re
from typing import Literal

from eld_jax.options import ScoreKind

SAVED_REFERENCE = "sorted_reference"
# "unsure" suggests a probability without saying whether its logarithm was negated, or taken at all.
Meaning = ScoreKind | Literal["score", "unsure", "never"]

_PROBABILITY = (
    r"(?:p|l|lh|px|pdf|probs?|probas?|probabilit(?:y|ies)|li?ks?|likes?|likelihoods?"
    r"|densit(?:y|ies))"
)
_LOGARITHM = r"(?:log|ln)(?:_?(?:2|10|e))?_?(?:marginal_?)?"
_NEGATED = r"(?:n|neg|negative|minus)_?"


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])")


_ANY_NEGATION = _word("neg|negative|negated|minus")
_NEGATED_LOGARITHM = re.compile(rf"(?<![a-z]){_NEGATED}(?:log|ln|ll|elbo)")
_MEANINGS: dict[Meaning, re.Pattern[str]] = {
    "energy": _word(
        rf"{_NEGATED}(?:{_LOGARITHM}{_PROBABILITY}|ll|elbo)s?|energy|energies|bpd"
        rf"|bits_?(?:per_?)?dim|surprisal|{SAVED_REFERENCE}"
    ),
    "logp": _word(rf"{_LOGARITHM}{_PROBABILITY}s?|l_?probs?"),
    "unsure": _word(
        r"lls?|llh|llk|lp|logq|vlb|score_samples|p_x|elbos?|log|probs?|probabilit(?:y|ies)|likelihoods?|densit(?:y|ies)"
    ),
    "score": re.compile(r"^(raw_)?scores?$"),
    "never": re.compile(
        r"(^|_)(index|indices|idx|ids?|labels?|cls|class|classes|targets?|keys?|seeds?|folds?)$"
        r"|^(category|digit|cluster|group|split)$"
        r"|^(y|means?|mu|std|width|height|step|epoch|row|format_version|unnamed_\d+)$|^y_|^mean_im"
    ),
}


def canonical(name: str) -> str:
    """`Log Prob.`, `logProb` and `log-prob` are all `log_prob`."""
    name = re.sub(r"^[-\u2212]\s*", "neg_", name.strip("# \t\xa0"))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold()
    return re.sub(r"[\W_]+", "_", words).strip("_")


def meaning_of(name: str) -> Meaning | None:
    words = canonical(name)
    found = [meaning for meaning, pattern in _MEANINGS.items() if pattern.search(words)]
    # As in `neg_energy`, `logp_neg` or `logp_and_energy`.
    is_negated = _ANY_NEGATION.search(_NEGATED_LOGARITHM.sub("", words))
    is_both = {"energy", "logp"} <= {*found} and not _NEGATED_LOGARITHM.search(words)
    if is_both or (is_negated and {"energy", "logp"} & {*found}):
        return "unsure"
    return "never" if "never" in found else next(iter(found), None)
