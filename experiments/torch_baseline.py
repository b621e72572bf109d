"""The published network written plainly in PyTorch, as the baseline of the benchmarks."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from eld_jax.measures.scorers.published.torch_checkpoint import unet_from_state_dict
from eld_jax.models.dual_score_matching import MAX_NOISE, MIN_NOISE, DualScoreModel


class Norm(nn.Module):
    def __init__(self, channels: int):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.conditioning_embedding = nn.Linear(256, channels)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, dim=(2, 3), keepdim=True, correction=0)
        balance = torch.sqrt(variance.mean(dim=1, keepdim=True) / (variance + 1e-5) + 1e-5)
        gain = self.weight * (1 + self.conditioning_embedding(embedding))
        return (x - mean) * (balance * gain[:, :, None, None])


class Block(nn.ModuleList):
    def __init__(self, inputs: int, width: int, *, down: bool, last: nn.Module | None = None):
        first = nn.Conv2d(inputs, width, 2, 2, bias=False) if down else _conv(inputs, width)
        super().__init__()
        for conv in (first, _conv(width, width), last or _conv(width, width)):
            self.extend([conv, Norm(conv.out_channels), nn.GELU()])  # type: ignore[arg-type]

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for layer in self:
            x = layer(x, embedding) if isinstance(layer, Norm) else layer(x)
        return x


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def _up(inputs: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, inputs // 2, 2, 2, bias=False)


class TorchUNet(nn.Module):
    """Gray images. The names are those of the published checkpoints."""

    def __init__(self, width: int = 64):
        super().__init__()
        w = width
        embed = nn.Sequential(nn.Linear(64, 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU())
        self.noise_var_embedding = nn.ModuleDict({"time_embed": embed})
        self.encoder = nn.ModuleList(
            Block(i, o, down=i > 1) for i, o in [(1, w), (w, 2 * w), (2 * w, 4 * w)]
        )
        self.middle_block = Block(4 * w, 8 * w, down=True, last=_up(8 * w))
        finest = Block(2 * w, w, down=False, last=_conv(w, 1))
        del finest[-2:]
        coarser = (Block(2 * c, c, down=False, last=_up(c)) for c in (2 * w, 4 * w))
        self.decoder = nn.ModuleList([finest, *coarser])

    def forward(self, y: Tensor, t: Tensor) -> Tensor:
        angles = t[:, None] * torch.exp(-torch.linspace(0, math.log(100), 32, device=t.device))
        waves = torch.cat([angles.cos(), angles.sin()], dim=1)
        embedding = self.noise_var_embedding["time_embed"](waves)
        x, skips = y, []
        for block in self.encoder:
            x = block(x, embedding)
            skips.append(x)
        x = self.middle_block(x, embedding)
        for block in reversed(self.decoder):
            x = block(torch.cat([x, skips.pop()], dim=1), embedding)
        return (y * x).sum(dim=(1, 2, 3)) / 2

    def loss(self, x: Tensor, quantiles: Tensor, z: Tensor) -> Tensor:
        t = (MIN_NOISE * (MAX_NOISE / MIN_NOISE) ** quantiles).requires_grad_()
        deviation = t.detach().sqrt()[:, None, None, None]
        y = (x + deviation * z).requires_grad_()
        grad_y, grad_t = torch.autograd.grad(self(y, t).sum(), (y, t), create_graph=True)
        space = (z - deviation * grad_y).square().mean(dim=(1, 2, 3))
        time = ((1 - z.square().mean(dim=(1, 2, 3))) / 2 - t * grad_t / x[0].numel()).square()
        return (space + time).mean()

    def in_jax(self) -> DualScoreModel:
        state = {f"network.{k}": v.cpu().numpy() for k, v in self.state_dict().items()}
        return DualScoreModel(unet_from_state_dict(state))


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def as_tensor(images: np.ndarray) -> Tensor:
    """From `[n, h, w, c]`."""
    return torch.tensor(np.asarray(images)).permute(0, 3, 1, 2).contiguous().to(device())
