"""A config's optimiser."""

import optax

from train_scorer.config import TrainConfig


def learning_rate(config: TrainConfig) -> optax.Schedule:
    peak, warmup = config.learning_rate, min(config.warmup_steps, config.steps - 1)
    if config.halve_every is None:
        decay = optax.cosine_decay_schedule(peak, config.steps - warmup, 0.01)
    else:
        decay = optax.exponential_decay(peak, config.halve_every, 0.5, staircase=True)
    return optax.join_schedules([optax.linear_schedule(0.0, peak, warmup), decay], [warmup])


def make_optimiser(config: TrainConfig) -> optax.GradientTransformation:
    rate, decay, beta2 = learning_rate(config), config.weight_decay, config.adam_beta2
    if config.optimiser == "muon":
        optimiser = optax.contrib.muon(rate, weight_decay=decay, adam_b2=beta2)
    else:
        optimiser = optax.adamw(rate, b2=beta2, weight_decay=decay)
    if config.max_gradient_norm is None:
        return optimiser
    return optax.chain(optax.clip_by_global_norm(config.max_gradient_norm), optimiser)
