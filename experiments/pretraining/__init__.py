"""Self-supervised pretraining, and the measures of what it learnt."""
