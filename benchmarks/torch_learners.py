"""The library's learners in PyTorch: the loss of one task, or of one auxiliary batch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch_networks import Params, Pass, flatten

Loss = Callable[[Params], torch.Tensor]


class Learner:
    """`inner_loop` is "autograd", "func", "higher" or "torchopt"."""

    def __init__(self, settings: Any, stored: Params, testing: bool, inner_loop: str) -> None:
        self.settings, self.stored, self.testing = settings, stored, testing
        self.inner_loop, self.dropout = inner_loop, 0.0

    def task_loss(
        self, params: Params, support: torch.Tensor, query: torch.Tensor, pairs: torch.Tensor
    ) -> torch.Tensor:
        name = self.settings.learner
        if name in ("maml", "meta_sgd", "mtl"):
            logits = (self._mtl if name == "mtl" else self._maml)(params, support, query)
        else:
            logits = self._metric(params, support, query, pairs)
        labels = self._labels(logits)
        if name == "relation_net":
            is_right = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
            return F.mse_loss(logits.sigmoid(), is_right.to(logits.dtype))
        return F.cross_entropy(logits, labels)

    def auxiliary_loss(
        self, params: Params, images: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        features = self._dtn_features(Pass(params, None), images)
        cosines = features @ F.normalize(params["auxiliary/rows"]).T
        return F.cross_entropy(params["auxiliary/temperature"] * cosines, labels)

    def _maml(self, params: Params, support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        def classify(run: Pass, images: torch.Tensor) -> torch.Tensor:
            return run.dense("head", flatten(run.backbone(self.settings.backbone, images)))

        start = {path: value for path, value in params.items() if not path.startswith("rates/")}
        rates = {path: params.get(f"rates/{path}", self.settings.inner_rate) for path in start}
        labels = self._labels(support)
        fast = self._descend(
            lambda fast: F.cross_entropy(classify(Pass(fast, None), support), labels), start, rates
        )
        if self.settings.batch_norm == "transductive":
            return classify(Pass(fast, None), query)
        measuring = Pass(fast, None, record=True)
        measuring.backbone(self.settings.backbone, support)
        return classify(Pass(fast, measuring.measured), query)

    def _mtl(self, params: Params, support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        moved = {path: value.detach() for path, value in params.items()}
        for path, value in moved.items():
            change = params.get(path.replace("backbone/", "scale_shift/"))
            if path.startswith("backbone/") and change is not None:
                moved[path] = (
                    value * change.T[..., None, None] if value.ndim == 4 else value + change
                )
        maps = Pass(moved, self.stored).backbone(
            self.settings.backbone, torch.cat([support, query])
        )
        known, unknown = flatten(maps).split([len(support), len(query)])
        start, labels = (
            {path: params[path] for path in ("head/kernel", "head/bias")},
            self._labels(known),
        )
        head = self._descend(
            lambda head: F.cross_entropy(Pass(head, None).dense("head", known), labels),
            start,
            dict.fromkeys(start, self.settings.inner_rate),
        )
        return Pass(head, None).dense("head", unknown)

    def _metric(
        self, params: Params, support: torch.Tensor, query: torch.Tensor, pairs: torch.Tensor
    ) -> torch.Tensor:
        run, name = Pass(params, self.stored if self.testing else None), self.settings.learner
        images, sizes = torch.cat([support, query]), [len(support), len(query)]
        if name == "dtn":
            known, unknown = self._dtn_features(run, images).split(sizes)
            references = self.stored["bank"] if self.testing else self._dtn_features(run, pairs)
            known = known + self._generated(run, known, references).sum(1)
            return params["temperature"] * unknown @ F.normalize(self._class_means(known)).T
        known, unknown = run.backbone(self.settings.backbone, images).split(sizes)
        if name == "relation_net":
            return run.relation(self._class_means(known), unknown)
        return -(flatten(unknown)[:, None] - flatten(self._class_means(known))).square().sum(-1)

    def _dtn_features(self, run: Pass, images: torch.Tensor) -> torch.Tensor:
        features = flatten(run.backbone(self.settings.backbone, images))[..., None, None]
        return F.normalize(flatten(run.layer("projection/linear", features)))

    def _generated(self, run: Pass, seeds: torch.Tensor, references: torch.Tensor) -> torch.Tensor:
        rows = torch.cat([seeds, references[0::2], references[1::2]])
        latents = F.dropout(F.leaky_relu(run.dense("generator/phi1", rows), 0.2), self.dropout)
        own, firsts, seconds = latents.split([len(seeds), *[len(references) // 2] * 2])
        mapped = torch.cat([own, firsts - seconds]) @ run.params["generator/phi2/kernel"]
        outputs = mapped[: len(seeds), None] + mapped[len(seeds) :] + run.params["generator/bias"]
        return F.normalize(F.dropout(F.leaky_relu(outputs, 0.2), self.dropout), dim=-1)

    def _descend(self, loss: Loss, fast: Params, rates: dict[str, Any]) -> Params:
        steps = self.settings.test_inner_steps if self.testing else self.settings.inner_steps
        if self.inner_loop == "higher":
            return self._with_higher(loss, fast, rates, steps)
        for _ in range(steps):
            if self.inner_loop == "func":
                slopes = torch.func.grad(loss)(fast)
            else:
                with torch.enable_grad():
                    fast = {path: value.requires_grad_() for path, value in fast.items()}
                    found = torch.autograd.grad(
                        loss(fast), [*fast.values()], create_graph=not self.testing
                    )
                slopes = dict(zip(fast, found, strict=True))
            moves = {path: rates[path] * slope for path, slope in slopes.items()}
            if self.inner_loop == "torchopt":
                import torchopt

                sgd = torchopt.sgd(1.0)
                updates, _ = sgd.update(moves, sgd.init(fast), inplace=False)
                fast = torchopt.apply_updates(fast, updates, inplace=False)
            else:
                fast = {path: value - moves[path] for path, value in fast.items()}
        return fast

    def _with_higher(self, loss: Loss, start: Params, rates: dict[str, Any], steps: int) -> Params:
        import higher

        fast = list(start.values())
        optimizer = higher.get_diff_optim(
            torch.optim.SGD(fast, 1.0),
            fast,
            grad_callback=lambda slopes: [
                r * s for r, s in zip(rates.values(), slopes, strict=True)
            ],
        )
        for _ in range(steps):
            fast = optimizer.step(loss(dict(zip(start, fast, strict=True))), params=fast)
        return dict(zip(start, fast, strict=True))

    def _class_means(self, values: torch.Tensor) -> torch.Tensor:
        return values.unflatten(0, (self.settings.ways, -1)).mean(1)

    def _labels(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.arange(len(rows), device=rows.device) // (len(rows) // self.settings.ways)
