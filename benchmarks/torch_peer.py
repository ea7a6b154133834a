"""Checks and times one way of using PyTorch: torch_peer.py CASE_FOLDER VARIANT"""

import json
import sys
import time
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from cases import Case
from torch.utils.flop_counter import FlopCounterMode
from torch_learners import Learner

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_INNER_LOOPS = {"higher": "higher", "torchopt": "torchopt"} | dict.fromkeys(
    ("vmap", "compile", "cuda_graphs"), "func"
)


class Peer:
    def __init__(self, case: Case, variant: str) -> None:
        self.case, self.settings, self.variant = case, case.settings, variant
        self.layout = (
            torch.contiguous_format if variant in ("nchw", "vmap") else torch.channels_last
        )
        self.params = {
            path: self._tensor(a).requires_grad_() for path, a in case.tree("params").items()
        }
        stored = {path: self._tensor(array) for path, array in case.tree("stored").items()}
        self.testing, self.augment = self.settings.kind == "test", False
        self.learner = Learner(
            self.settings, stored, self.testing, _INNER_LOOPS.get(variant, "autograd")
        )
        self.pixels = torch.from_numpy(case.pixels).to(_DEVICE)
        is_auxiliary = self.settings.kind == "auxiliary"
        self.loss: Any = self.learner.auxiliary_loss if is_auxiliary else self.learner.task_loss
        if variant in ("compile", "cuda_graphs"):
            self.loss = torch.compile(
                self.loss, mode="reduce-overhead" if variant == "cuda_graphs" else None
            )
        params, rate = self.params.values(), self.settings.learning_rate
        self.optimizer = (
            torch.optim.Adam(params, rate, fused=True)
            if self.settings.optimizer == "adam"
            else torch.optim.SGD(
                params, rate, 0.9, 0, self.settings.weight_decay, True, foreach=True
            )
        )

    def step(self, batch: list[np.ndarray]) -> None:
        self.mean_loss(batch)
        if not self.testing:
            torch.nn.utils.clip_grad_norm_(self.params.values(), self.settings.clip_norm)
            self.optimizer.step()

    def mean_loss(self, batch: list[np.ndarray]) -> torch.Tensor:
        """Leaves the gradient in the parameters, and frees each task's graph as it goes."""
        self.optimizer.zero_grad()
        total, calls = torch.zeros((), device=_DEVICE), self._calls(batch)
        with torch.set_grad_enabled(not self.testing):
            for function, arguments in calls:
                loss = function(self.params, *arguments).mean() / len(calls)
                if not self.testing:
                    loss.backward()
                total += loss.detach()
        return total

    def gradient(self) -> dict[str, np.ndarray]:
        found = {
            path: p.grad.cpu().numpy() for path, p in self.params.items() if p.grad is not None
        }
        return {path: a.transpose(2, 3, 1, 0) if a.ndim == 4 else a for path, a in found.items()}

    def _calls(self, batch: list[np.ndarray]) -> list[tuple[Any, list[torch.Tensor]]]:
        if self.settings.kind == "auxiliary":
            return [
                (self.loss, [self._images(batch[0]), torch.tensor(batch[1]).long().to(_DEVICE)])
            ]
        tasks = [list(map(self._images, rows)) for rows in zip(*batch, strict=True)]
        if self.variant != "vmap":
            return [(self.loss, task) for task in tasks]
        mapped = torch.func.vmap(self.loss, (None, 0, 0, 0), randomness="different")
        return [(mapped, [torch.stack(part) for part in zip(*tasks, strict=True)])]

    def _images(self, rows: np.ndarray) -> torch.Tensor:
        images, size = self.pixels[rows], self.pixels.shape[1]
        if self.augment and len(rows):
            shifts = torch.randint(-(size // 8), size // 8 + 1, (2, len(rows), 1), device=_DEVICE)
            y, x = (shifts + torch.arange(size, device=_DEVICE)).clamp(0, size - 1)
            images = images[torch.arange(len(rows))[:, None, None], y[:, :, None], x[:, None]]
        return (images / 63.75 - 2).permute(0, 3, 1, 2).contiguous(memory_format=self.layout)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.tensor(array, device=_DEVICE)
        if tensor.ndim == 4:
            return tensor.permute(3, 2, 0, 1).contiguous(memory_format=self.layout)
        return tensor


def main(folder: str, variant: str) -> None:
    torch.set_flush_denormal(True)  # As XLA does.
    case, started = Case(folder), time.perf_counter()
    peer = Peer(case, variant)
    result = case.errors(float(peer.mean_loss(case.checked_batch())), peer.gradient())
    result["start"] = time.perf_counter() - started
    if not peer.testing:
        peer.augment = case.settings.augmentation == "shift"
        peer.learner.dropout = case.settings.generator_dropout or 0.0
    batch = case.random_batch()
    with FlopCounterMode(display=False) if variant == "channels_last" else nullcontext() as counter:
        peer.step(batch)
    if counter:
        units = 1 if case.settings.kind == "auxiliary" else len(batch[0])
        result["flops"] = counter.get_total_flops() / units
    wait = torch.cuda.synchronize if _DEVICE == "cuda" else lambda: None
    print(json.dumps(result | {"rate": case.rate(peer.step, wait)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
