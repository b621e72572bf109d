"""The page that a run ends with."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eld_jax.report import html
from eld_jax.scorers.scorer import Scorer
from train_scorer import history
from train_scorer.diagnosis import QUANTILES, Denoising, Diagnosis
from train_scorer.history import Curves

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
    return html.page(
        f"A scorer for {provenance['data']}",
        html.paragraph(verdict(diagnosis)),
        html.plot(_figure(diagnosis, curves, list(loss)), "Loss, speed, denoising and energies"),
        html.heading("Held-out images by energy quantile, in dB/dim"),
        html.paragraph("They should run from smooth to finely textured."),
        html.gallery(zip(captions, diagnosis.examples, strict=True)),
        html.heading("The run"),
        html.facts({name.replace("_", " "): value for name, value in provenance.items()}),
    )


def _figure(diagnosis: Diagnosis, curves: Curves, terms: list[str]) -> Figure:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    *loss_axes, speed_axes = top.subplots(1, len(terms) + 1)
    for axes, term in zip(loss_axes, terms, strict=True):
        for part, label in _PARTS.items():
            marker = "o" if part == history.HELD_OUT else "."
            axes.plot(*np.transpose(curves[f"{part}/{term}"]), marker=marker, ms=3, label=label)
        axes.set(title=f"Loss: {term}", xlabel="step")
        losses = [value for part in _PARTS for _, value in curves[f"{part}/{term}"]]
        if 0 < 10 * min(losses) < max(losses):
            axes.set_yscale("log")
        axes.legend()
    speed_axes.plot(*np.transpose(curves[history.SPEED]), ".-", ms=3)
    speed_axes.set(title="Images per second", xlabel="step", ylim=(0, None))

    energy_axes, *others = bottom.subplots(1, 2 if diagnosis.denoising else 1, squeeze=False)[0]
    _draw_energies(energy_axes, diagnosis)
    if diagnosis.denoising:
        _draw_denoising(others[0], diagnosis.denoising)
    return figure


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
