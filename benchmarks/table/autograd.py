import torch

from herbx_trainer.network.classifier import Classifier


class ChannelsFirst(torch.nn.Module):
    """A classifier that takes its input as pytorch-grad-cam gives it."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return self.network(planes.permute(0, 2, 3, 1))
