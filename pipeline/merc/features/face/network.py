"""The facial expression network: torchvision's DenseNet-121 on 48 x 48 grayscale FER+ crops."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import densenet121

from merc.corpora.ferplus import EXPRESSIONS
from merc.io.atomic import write_bytes

IMAGENET_GRAY_MEAN = 0.45
IMAGENET_GRAY_STD = 0.225


class ExpressionNet(nn.Module):
    """DenseNet-121 with one input channel and one output per FER+ expression.

    Args:
        input_size: The side in pixels to which each crop is resized.
    """

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.input_size = input_size
        densenet = densenet121(num_classes=len(EXPRESSIONS))
        self.features = densenet.features
        self.features.conv0 = nn.Conv2d(1, 64, kernel_size=7, stride=2, padding=3, bias=False)
        self.classifier = densenet.classifier

    def embed(self, crops: Tensor) -> Tensor:
        """Map (batch, 48, 48) intensities in 0..255 to (batch, 1024) pooled features."""
        images = (crops[:, None].float() / 255 - IMAGENET_GRAY_MEAN) / IMAGENET_GRAY_STD
        images = F.interpolate(images, size=self.input_size, mode="bilinear")
        feature_maps = self.features(images.contiguous(memory_format=torch.channels_last))
        return F.relu(feature_maps).float().mean((2, 3))

    def forward(self, crops: Tensor) -> Tensor:
        """Map (batch, 48, 48) crops to (batch, 8) logits in the column order of FER+."""
        return self.classifier(self.embed(crops))

    def to_device(self, device: str) -> "ExpressionNet":
        """Move the network to `device`, in the channels-last memory format."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def load_imagenet_weights(self, state_dict: dict[str, Tensor]) -> None:
        """Initialize the convolutional layers from the `state_dict` of an RGB DenseNet-121."""
        weights = {
            name.removeprefix("features."): value
            for name, value in state_dict.items()
            if name.startswith("features.")
        }
        # A grayscale image has the same value in all three channels.
        weights["conv0.weight"] = weights["conv0.weight"].sum(1, keepdim=True)
        self.features.load_state_dict(weights)

    def save(self, path: Path) -> None:
        """Write a safetensors file. Convolution weights are float16, which halves its size."""
        weights = {
            name: (value.half() if value.ndim == 4 else value).cpu().contiguous()
            for name, value in self.state_dict().items()
        }
        write_bytes(path, save(weights, metadata={"input_size": str(self.input_size)}))

    @classmethod
    def load(cls, path: Path) -> "ExpressionNet":
        """Load a file that `save` wrote, and return the network in evaluation mode."""
        with safe_open(path, "pt") as file:
            network = cls(int(file.metadata()["input_size"]))
        network.load_state_dict(load_file(path))
        return network.eval()
