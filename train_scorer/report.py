"""The page that a run ends with."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from eld_jax.decode.alphabet import to_text
from eld_jax.decode.media import TEXT
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.report import html
from train_scorer.diagnosis import QUANTILES, Denoising, Diagnosis
from train_scorer.loop import history
from train_scorer.loop.history import Curves

_PARTS = {history.TRAINING: "training crops", history.HELD_OUT: "held-out images"}
# A smaller gap than this, in SDs of the energies, moves pELD by under 0.03.
_NOTABLE_GAP = 0.1


def verdict(diagnosis: Diagnosis) -> str:
    gap, error = diagnosis.gap, diagnosis.gap_error
    measured = f"Held-out minus training energy is {gap:+.2f} +/- {error:.2f} dB/dim"
    if gap > max(3 * error, _NOTABLE_GAP * diagnosis.training.std()):
        return f"{measured}: the scorer is overfitted, or the held-out images are of another kind."
    return f"{measured}: no sign of overfitting."


def render(scorer: Scorer, diagnosis: Diagnosis, curves: Curves) -> str:
    provenance = dict(scorer.provenance)
    settings, loss = provenance.pop("training"), provenance.pop("held_out_loss")
    provenance["held-out loss"] = ", ".join(f"{name} {value:.5f}" for name, value in loss.items())
    provenance["settings"] = ", ".join(f"{name}={value}" for name, value in settings.items())
    levels = np.quantile(diagnosis.held_out, QUANTILES)
    captions = (f"{q:.0%}: {level:.1f}" for q, level in zip(QUANTILES, levels, strict=True))
    examples = zip(captions, diagnosis.examples, strict=True)
    if scorer.preprocessing.medium is TEXT:
        expected = "They should run from formulaic to unusual."
        shown = html.facts({caption: to_text(passages[0]) for caption, passages in examples})
    else:
        expected, shown = "They should run from smooth to finely textured.", html.gallery(examples)
    return html.page(
        f"A scorer for {provenance['data']}",
        html.paragraph(verdict(diagnosis)),
        html.plot(_figure(diagnosis, curves, list(loss)), "Loss, speed, denoising and energies"),
        html.heading("Held-out examples by energy quantile, in dB/dim"),
        html.paragraph(expected),
        shown,
        html.heading("The run"),
        html.facts({name.replace("_", " "): value for name, value in provenance.items()}),
    )


def _figure(diagnosis: Diagnosis, curves: Curves, terms: list[str]) -> Figure:
    """A model that was fitted in one go has no curves."""
    figure = Figure(figsize=(12, 6.5 if curves else 3.5), layout="constrained")
    rows = figure.subfigures(2 if curves else 1, squeeze=False)[:, 0]
    if curves:
        _draw_curves(rows[0], curves, terms)
    energy_axes, *others = rows[-1].subplots(1, 2 if diagnosis.denoising else 1, squeeze=False)[0]
    _draw_energies(energy_axes, diagnosis)
    if diagnosis.denoising:
        _draw_denoising(others[0], diagnosis.denoising)
    return figure


def _draw_curves(row: SubFigure, curves: Curves, terms: list[str]) -> None:
    *loss_axes, speed_axes = row.subplots(1, len(terms) + 1)
    for axes, term in zip(loss_axes, terms, strict=True):
        parts = {part: label for part, label in _PARTS.items() if f"{part}/{term}" in curves}
        for part, label in parts.items():
            marker = "o" if part == history.HELD_OUT else "."
            axes.plot(*np.transpose(curves[f"{part}/{term}"]), marker=marker, ms=3, label=label)
        axes.set(title=f"Loss: {term}", xlabel="step")
        losses = [value for part in parts for _, value in curves[f"{part}/{term}"]]
        if 0 < 10 * min(losses) < max(losses):
            axes.set_yscale("log")
        axes.legend()
    speed_axes.plot(*np.transpose(curves[history.SPEED]), ".-", ms=3)
    speed_axes.set(title="Images per second", xlabel="step", ylim=(0, None))


def _draw_energies(axes: Axes, diagnosis: Diagnosis) -> None:
    axes.ecdf(diagnosis.training, label="training images")
    axes.ecdf(diagnosis.held_out, label="held-out images")
    axes.set(title="Energies", xlabel="dB/dim", ylabel="share below")
    axes.legend()


def _draw_denoising(axes: Axes, denoising: Denoising) -> None:
    axes.loglog(denoising.variance, denoising.variance, ":", color="gray", label="no denoising")
    axes.loglog(
        denoising.variance, denoising.error, "o-", color="C1", ms=3, label="held-out images"
    )
    axes.set(title="Denoising", xlabel="noise variance", ylabel="squared error per pixel")
    axes.legend()
