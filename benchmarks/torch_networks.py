"""The library's networks in PyTorch, as functions of the same parameters.

They pool before the ReLU and fold fixed batch-norm statistics into the kernels, which makes them
faster than the usual stack of modules.
"""

import torch
import torch.nn.functional as F

Params = dict[str, torch.Tensor]


class Pass:
    """One forward pass. It normalises by `statistics`, or else by each batch's own.

    With `record`, it keeps those in `measured`, with their gradients.
    """

    def __init__(self, params: Params, statistics: Params | None, record: bool = False) -> None:
        self.params, self.statistics, self.record = params, statistics, record
        self.measured: Params = {}

    def backbone(self, name: str, images: torch.Tensor) -> torch.Tensor:
        for index in range(4):
            block = f"backbone/block{index}"
            if name == "resnet12":
                images = self._residual(block, images)
            elif name == "relation_encoder" and index > 1:
                images = F.relu(self.layer(block, images))
            else:
                padding = int(name != "relation_encoder")
                images = F.relu(F.max_pool2d(self.layer(block, images, padding), 2))
        return images.mean((2, 3), keepdim=True) if name == "resnet12" else images

    def relation(self, classes: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
        size = queries.shape[-1]
        padding = int(size < 10)
        for_classes, for_queries = self.params["relation/kernel"].chunk(2, 1)
        pairs = F.conv2d(queries, for_queries, padding=padding).permute(0, 2, 3, 1)[:, None]
        pairs = pairs + F.conv2d(classes, for_classes, padding=padding).permute(0, 2, 3, 1)
        maps = self._normalised("relation", pairs.flatten(0, 1).permute(0, 3, 1, 2))
        maps = F.relu(F.max_pool2d(maps, 2) if size >= 2 else maps)
        maps = self.layer("relation/block", maps, padding)
        maps = F.relu(F.max_pool2d(maps, 2) if size >= 4 else maps)
        hidden = F.relu(self.dense("relation/hidden", flatten(maps)))
        return self.dense("relation/score", hidden).reshape(len(queries), -1)

    def dense(self, name: str, features: torch.Tensor) -> torch.Tensor:
        return features @ self.params[f"{name}/kernel"] + self.params[f"{name}/bias"]

    def layer(self, name: str, images: torch.Tensor, padding: int = 1) -> torch.Tensor:
        """A convolution, or a linear layer on each pixel, and batch norm."""
        kernel = self.params[f"{name}/kernel"]
        if kernel.ndim == 2:
            return self._normalised(name, (images.permute(0, 2, 3, 1) @ kernel).permute(0, 3, 1, 2))
        if self.statistics is None:
            return self._normalised(name, F.conv2d(images, kernel, padding=padding))
        gain, shift = self._affine(name, self.statistics)
        return F.conv2d(images, kernel * gain[:, None, None, None], shift, padding=padding)

    def _normalised(self, name: str, maps: torch.Tensor) -> torch.Tensor:
        if self.statistics is not None:
            gain, shift = self._affine(name, self.statistics)
            return torch.addcmul(shift[:, None, None], maps, gain[:, None, None])
        if self.record:
            mean = self.measured[f"{name}/mean"] = maps.mean((0, 2, 3))
            self.measured[f"{name}/var"] = (maps - mean[:, None, None]).square().mean((0, 2, 3))
        scale, bias = self.params[f"{name}/scale"], self.params[f"{name}/bias"]
        return F.batch_norm(maps, None, None, scale, bias, training=True)

    def _affine(self, name: str, statistics: Params) -> tuple[torch.Tensor, torch.Tensor]:
        gain = self.params[f"{name}/scale"] * torch.rsqrt(statistics[f"{name}/var"] + 1e-5)
        return gain, self.params[f"{name}/bias"] - statistics[f"{name}/mean"] * gain

    def _residual(self, block: str, images: torch.Tensor) -> torch.Tensor:
        hidden = F.leaky_relu(self.layer(f"{block}/conv0", images), 0.1)
        hidden = F.leaky_relu(self.layer(f"{block}/conv1", hidden), 0.1)
        hidden = self.layer(f"{block}/conv2", hidden) + self.layer(f"{block}/skip", images)
        return F.leaky_relu(F.max_pool2d(hidden, 2), 0.1)


def flatten(maps: torch.Tensor) -> torch.Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)
