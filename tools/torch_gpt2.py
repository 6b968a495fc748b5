"""GPT-2 as a PyTorch user would write it for speed: the peer of the preset in the benchmarks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, preset: dict[str, Any]) -> None:
        super().__init__()
        width = preset["width"]
        self.heads, self.rate = preset["heads"], preset["dropout"]
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Sequential(nn.Linear(width, width), nn.Dropout(self.rate))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, preset["feedforward"]),
            nn.GELU("tanh"),
            nn.Linear(preset["feedforward"], width),
            nn.Dropout(self.rate),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in self.qkv(self.norm(x)).chunk(3, dim=2)
        )
        rate = self.rate if self.training else 0
        heads = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = x + self.project(heads.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


class Gpt2(nn.Module):
    """Takes a resolved preset with a tied head. It gives the logits of every position."""

    def __init__(self, preset: dict[str, Any]) -> None:
        super().__init__()
        width = preset["width"]
        self.words = nn.Embedding(preset["vocabulary"], width)
        self.places = nn.Parameter(torch.empty(preset["context"], width))
        blocks = (Block(preset) for _ in range(preset["depth"]))
        self.body = nn.Sequential(nn.Dropout(preset["dropout"]), *blocks, nn.LayerNorm(width))
        for matrix in self.parameters():
            if matrix.dim() == 2:
                nn.init.normal_(matrix, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.linear(self.body(self.words(tokens) + self.places), self.words.weight)
