"""The networks. Each is an energy `U(y, t)` of a noisy image and its noise variance."""
