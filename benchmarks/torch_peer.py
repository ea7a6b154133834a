"""The same training steps in PyTorch, written to be as fast as its usual tools allow.

It loops over tasks, which is faster on CPU than `torch.func.vmap`, keeps tensors channels-last,
pools before the ReLU, and folds fixed batch-norm statistics into the kernels.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

Params = dict[str, torch.Tensor]
Statistics = list[tuple[torch.Tensor, torch.Tensor]]


def from_flax(array: Any) -> torch.Tensor:
    tensor = torch.tensor(np.asarray(array))
    if tensor.ndim == 4:
        return tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return tensor


class TorchPeer:
    """MAML, Meta-SGD or ProtoNet on Conv-4, optionally under Co-THAM-HSIC's easy phase."""

    def __init__(self, settings: Any, params: dict[str, Any], pixels: np.ndarray) -> None:
        self.settings, self.pixels = settings, pixels
        self.params = {path: from_flax(value).requires_grad_() for path, value in params.items()}
        self.optimizer = torch.optim.Adam(self.params.values(), settings.learning_rate, fused=True)

    def update(self, batch: Any) -> None:
        self.backward(batch)
        torch.nn.utils.clip_grad_norm_(self.params.values(), self.settings.clip_norm)
        self.optimizer.step()

    def backward(self, batch: Any) -> None:
        """Leaves the gradient of Eq. 7 in each parameter, freeing each task's graph as it goes."""
        self.optimizer.zero_grad()
        total = 0.0
        for support, query in zip(batch.support, batch.query, strict=True):
            logits, features = self._solve(self._images(support), self._images(query))
            weight = 1.0
            if self.settings.curriculum == "co_tham_hsic":
                weight = 1 / _hsic(features.detach().reshape(*query.shape, -1))
            (weight * F.cross_entropy(logits, self._labels(logits))).backward()
            total += weight
        for param in self.params.values():
            assert param.grad is not None
            param.grad /= total

    def _images(self, rows: np.ndarray) -> torch.Tensor:
        return (torch.from_numpy(self.pixels[rows.ravel()]) / 63.75 - 2).permute(0, 3, 1, 2)

    def _labels(self, logits: torch.Tensor) -> torch.Tensor:
        return torch.arange(self.settings.ways).repeat_interleave(len(logits) // self.settings.ways)

    def _solve(self, support: torch.Tensor, query: torch.Tensor) -> tuple[torch.Tensor, ...]:
        settings = self.settings
        fast = {path: value for path, value in self.params.items() if not path.startswith("rates")}
        if settings.learner == "protonet":
            embedded = _embed(fast, torch.cat([support, query]))
            means = embedded[: len(support)].reshape(settings.ways, settings.shots, -1).mean(1)
            features = embedded[len(support) :]
            return -(features[:, None] - means).square().sum(-1), features
        for _ in range(settings.inner_steps):
            logits = _embed(fast, support) @ fast["head/kernel"] + fast["head/bias"]
            loss = F.cross_entropy(logits, self._labels(logits))
            slopes = torch.autograd.grad(loss, list(fast.values()), create_graph=True)
            fast = {
                path: value - self.params.get(f"rates/{path}", settings.inner_rate) * slope
                for (path, value), slope in zip(fast.items(), slopes, strict=True)
            }
        statistics = _statistics(fast, support) if settings.batch_norm == "support" else None
        features = _embed(fast, query, statistics)
        return features @ fast["head/kernel"] + fast["head/bias"], features


def _block(params: Params, index: int) -> list[torch.Tensor]:
    return [params[f"backbone/block{index}/{name}"] for name in ("kernel", "scale", "bias")]


def _embed(
    params: Params, images: torch.Tensor, statistics: Statistics | None = None
) -> torch.Tensor:
    for index in range(4):
        kernel, scale, bias = _block(params, index)
        if statistics is None:
            images = F.batch_norm(
                F.conv2d(images, kernel, padding=1), None, None, scale, bias, True
            )
        else:
            variance, mean = statistics[index]
            gain = scale * torch.rsqrt(variance + 1e-5)
            images = F.conv2d(images, kernel * gain[:, None, None, None], bias - mean * gain, 1, 1)
        images = F.relu(F.max_pool2d(images, 2))
    return images.permute(0, 2, 3, 1).flatten(1)


def _statistics(params: Params, images: torch.Tensor) -> Statistics:
    statistics = []
    for index in range(4):
        kernel, scale, bias = _block(params, index)
        images = F.conv2d(images, kernel, padding=1)
        mean = images.mean((0, 2, 3))
        statistics.append(((images - mean[:, None, None]).square().mean((0, 2, 3)), mean))
        images = F.relu(F.max_pool2d(F.batch_norm(images, None, None, scale, bias, True), 2))
    return statistics


def _hsic(features: torch.Tensor) -> float:
    centred = features - features.mean(1, keepdim=True)
    grams = (centred @ centred.mT).flatten(1)
    return float((grams @ grams.T).fill_diagonal_(0).max())
