"""The PyTorch jobs behind the held-out traces. Weights and inputs are random.

A job is a generator that builds its model on `device`, then yields after each step, for ever.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 768
HEADS = 12
VOCABULARY = 32128


class VisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 16, stride=16)
        self.positions = nn.Parameter(torch.randn(1, WIDTH, 14, 14))
        layer = nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, 1000)

    def forward(self, images: Tensor) -> Tensor:
        grid = self.patches(images)
        grid = grid + functional.interpolate(self.positions, grid.shape[2:], mode="bilinear")
        return self.head(self.encoder(grid.flatten(2).transpose(1, 2)).mean(1))


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.body = nn.Transformer(WIDTH, HEADS, 6, 6, 4 * WIDTH, batch_first=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        mask = self.body.generate_square_subsequent_mask(target.shape[1], target.device)
        hidden = self.body(
            self.embedding(source), self.embedding(target), tgt_mask=mask, tgt_is_causal=True
        )
        return functional.linear(hidden, self.embedding.weight)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 128, 256, 512]
        self.down = nn.ModuleList(map(self._stage, [3, *widths[:-1]], widths))
        self.up = nn.ModuleList(self._stage(3 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 21, 1)

    @staticmethod
    def _stage(inputs: int, outputs: int) -> nn.Module:
        layers = []
        for channels in (inputs, outputs):
            layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.GroupNorm(8, outputs)]
            layers += [nn.SiLU()]
        return nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.down[0](images)]
        for stage in self.down[1:]:
            skips.append(stage(functional.max_pool2d(skips[-1], 2)))
        hidden = skips.pop()
        for stage in self.up:
            hidden = functional.interpolate(hidden, scale_factor=2.0)
            hidden = stage(torch.cat([hidden, skips.pop()], 1))
        return self.head(hidden)


class ExpertLayer(nn.Module):
    """Attention, then the best two of eight experts for each token."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.router = nn.Linear(WIDTH, 8)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, 2048), nn.GELU(), nn.Linear(2048, WIDTH))
            for _ in range(8)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        normed = self.norm(hidden)
        hidden = hidden + self.attention(normed, normed, normed, need_weights=False)[0]
        tokens = self.norm(hidden).flatten(0, 1)
        # Real batches favour some experts; random tokens would load all of them alike.
        favour = 0.5 * torch.randn(len(self.experts), device=hidden.device)
        weights, choices = (self.router(tokens) + favour).softmax(-1).topk(2)
        mixed = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            rows, ranks = torch.where(choices == index)
            output = expert(tokens[rows]) * weights[rows, ranks, None]
            mixed = mixed.index_add(0, rows, output.to(mixed.dtype))
        return hidden + mixed.view_as(hidden)


def _train(model: nn.Module, device: str, predict: Callable[[], Tensor]) -> Iterator[None]:
    """Trains in mixed precision on random labels. `predict` puts the classes in dimension 1."""
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-5)
    while True:
        with torch.autocast(device, torch.bfloat16):
            logits = predict()
            shape = logits.shape[:1] + logits.shape[2:]
            loss = functional.cross_entropy(
                logits, torch.randint(logits.shape[1], shape, device=device)
            )
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def _images(count: int, sides: range, device: str, dtype: Any = None) -> Tensor:
    side = random.choice(sides)
    return torch.randn(count, 3, side, side, device=device, dtype=dtype)


def _tokens(rows: int, lengths: range, device: str) -> Tensor:
    return torch.randint(VOCABULARY, (rows, random.choice(lengths)), device=device)


def vit_multires(device: str) -> Iterator[None]:
    model = VisionTransformer()
    return _train(model, device, lambda: model(_images(24, range(160, 449, 16), device)))


def seq2seq_varlen(device: str) -> Iterator[None]:
    model = Translator()

    def predict() -> Tensor:
        source, target = _tokens(32, range(64, 513), device), _tokens(32, range(16, 257), device)
        return model(source, target).flatten(0, 1)

    return _train(model, device, predict)


def unet_crops(device: str) -> Iterator[None]:
    model = UNet()
    return _train(model, device, lambda: model(_images(4, range(192, 513, 64), device)))


def moe_routing(device: str) -> Iterator[None]:
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        *(ExpertLayer() for _ in range(6)),
        nn.Linear(WIDTH, VOCABULARY),
    )
    return _train(model, device, lambda: model(_tokens(8, range(1024, 1025), device)).flatten(0, 1))


def mixed_three_streams(device: str) -> Iterator[None]:
    """Serves three models, each on its own stream. An answer is kept until that model's next."""
    half = torch.bfloat16
    vit, unet, translator = (
        model().to(device, half).eval() for model in (VisionTransformer, UNet, Translator)
    )
    requests: list[Callable[[], Tensor]] = [
        lambda: vit(_images(random.randint(8, 96), range(224, 385, 32), device, half)),
        lambda: unet(_images(4, range(256, 769, 128), device, half)),
        lambda: translator(_tokens(32, range(64, 513), device), _tokens(32, range(8, 257), device)),
    ]
    backend = torch.get_device_module(device)
    streams = [backend.Stream() for _ in requests]
    backend.synchronize()
    answers = {}
    while True:
        index = random.randrange(len(requests))
        with torch.no_grad(), backend.stream(streams[index]):
            answers[index] = requests[index]()
        yield


JOBS: dict[str, Callable[[str], Iterator[None]]] = {
    job.__name__: job
    for job in (vit_multires, seq2seq_varlen, unet_crops, moe_routing, mixed_three_streams)
}
