"""From a feature map (n, k, h, w) to a vector, and by hand back again, for the heatmaps."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from herbx_trainer.recipe import PoolName


class Pooling(nn.Module, ABC):
    def __init__(self, map_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.map_shape = map_shape

    @abstractmethod
    def gradient(self, upstream: Tensor, features: Tensor) -> Tensor:
        """The gradient at the map, given that at the vector. It broadcasts to the map's shape."""


class MeanPooling(Pooling):
    def forward(self, features: Tensor) -> Tensor:
        return features.mean(dim=(2, 3))

    def gradient(self, upstream: Tensor, features: Tensor) -> Tensor:
        return upstream[:, :, None, None] / math.prod(self.map_shape[1:])


class MaxPooling(Pooling):
    def forward(self, features: Tensor) -> Tensor:
        return features.amax(dim=(2, 3))

    def gradient(self, upstream: Tensor, features: Tensor) -> Tensor:
        peaks = (features >= features.amax(dim=(2, 3), keepdim=True)).float()
        return upstream[:, :, None, None] * peaks / peaks.sum(dim=(2, 3), keepdim=True)


class FlattenPooling(Pooling):
    def forward(self, features: Tensor) -> Tensor:
        return features.flatten(1)

    def gradient(self, upstream: Tensor, features: Tensor) -> Tensor:
        return upstream.reshape(-1, *self.map_shape)


class GridPooling(Pooling):
    """Adaptive average pooling to 4 × 4, as matrices, which export for any size of map."""

    cells: Tensor

    def __init__(self, map_shape: tuple[int, ...]) -> None:
        super().__init__(map_shape)
        cells = nn.functional.adaptive_avg_pool1d(torch.eye(map_shape[-1]), 4)
        self.register_buffer("cells", cells, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return (self.cells.T @ features @ self.cells).flatten(1)

    def gradient(self, upstream: Tensor, features: Tensor) -> Tensor:
        return self.cells @ upstream.reshape(-1, self.map_shape[0], 4, 4) @ self.cells.T


POOLS: dict[PoolName, type[Pooling]] = {
    "mean": MeanPooling,
    "max": MaxPooling,
    "flatten": FlattenPooling,
    "grid": GridPooling,
}
