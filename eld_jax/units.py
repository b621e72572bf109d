"""Energies are stored in nats per image and shown in dB per dimension."""

import math

NATS = "nats"
DB_PER_DIM = "dB/dim"


def db_per_nat(dimensions: int) -> float:
    """Multiply nats per image by this to get dB per dimension."""
    return 10 / (dimensions * math.log(10))
