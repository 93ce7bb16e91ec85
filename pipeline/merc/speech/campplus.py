"""Exports 3D-Speaker's PyTorch checkpoint of CAM++ (Wang et al. 2023) to ONNX."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BLOCK_DILATIONS = (1, 2, 2)  # of the three densely connected TDNN blocks
SEGMENT_FRAMES = 100  # the length of a segment in the context-aware mask


class CamPlusPlus(nn.Module):
    """The inference pass of CAM++, computed from the checkpoint's `state_dict`.

    Each method's `prefix` is the name of a module in the checkpoint.
    """

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = weights

    def _apply_batch_norm(self, x: Tensor, prefix: str) -> Tensor:
        return F.batch_norm(
            x,
            self.weights.get(f"{prefix}.running_mean"),
            self.weights.get(f"{prefix}.running_var"),
            self.weights.get(f"{prefix}.weight"),
            self.weights.get(f"{prefix}.bias"),
        )

    def _apply_norm_relu(self, x: Tensor, prefix: str) -> Tensor:
        return self._apply_batch_norm(x, f"{prefix}.batchnorm").relu()

    def _apply_conv(self, x: Tensor, prefix: str, stride: int = 1, dilation: int = 1) -> Tensor:
        """Apply a convolution. `stride` is over time if it is 1-D, and over frequency if 2-D."""
        weight = self.weights[f"{prefix}.weight"]
        bias = self.weights.get(f"{prefix}.bias")
        padding = dilation * (int(weight.shape[-1]) // 2)
        if weight.ndim == 4:
            return F.conv2d(x, weight, bias, (stride, 1), padding)
        return F.conv1d(x, weight, bias, stride, padding, dilation)

    def _apply_conv_norm(self, x: Tensor, prefix: str, number: int, stride: int = 1) -> Tensor:
        x = self._apply_conv(x, f"{prefix}.conv{number}", stride)
        return self._apply_batch_norm(x, f"{prefix}.bn{number}")

    def _apply_residual_block(self, x: Tensor, prefix: str, stride: int) -> Tensor:
        shortcut = x
        if stride != 1:
            shortcut = self._apply_conv(x, f"{prefix}.shortcut.0", stride)
            shortcut = self._apply_batch_norm(shortcut, f"{prefix}.shortcut.1")
        hidden = self._apply_conv_norm(x, prefix, 1, stride).relu()
        return (self._apply_conv_norm(hidden, prefix, 2) + shortcut).relu()

    def _apply_front_end(self, features: Tensor) -> Tensor:
        """Downsample the frequency axis by 8, and return (1, channel_count, frame_count)."""
        x = self._apply_conv_norm(features.transpose(1, 2)[:, None], "head", 1).relu()
        for prefix in ("head.layer1", "head.layer2"):
            x = self._apply_residual_block(x, f"{prefix}.0", stride=2)
            x = self._apply_residual_block(x, f"{prefix}.1", stride=1)
        return self._apply_conv_norm(x, "head", 2, stride=2).relu().flatten(1, 2)

    def _apply_dense_layer(
        self, x: Tensor, prefix: str, dilation: int, segment_pooling: Tensor
    ) -> Tensor:
        """Apply a TDNN layer with a mask that depends on the global and the segment's mean.

        `segment_pooling` is the (frame_count, frame_count) matrix that averages each segment.
        """
        x = self._apply_norm_relu(x, f"{prefix}.nonlinear1")
        x = self._apply_conv(x, f"{prefix}.linear1")
        x = self._apply_norm_relu(x, f"{prefix}.nonlinear2")
        context = x.mean(2, keepdim=True) + x @ segment_pooling
        context = self._apply_conv(context, f"{prefix}.cam_layer.linear1").relu()
        mask = self._apply_conv(context, f"{prefix}.cam_layer.linear2").sigmoid()
        return self._apply_conv(x, f"{prefix}.cam_layer.linear_local", dilation=dilation) * mask

    def _list_dense_layers(self, block_number: int) -> list[str]:
        prefixes: list[str] = []
        while True:
            prefix = f"xvector.block{block_number}.tdnnd{len(prefixes) + 1}"
            if f"{prefix}.linear1.weight" not in self.weights:
                return prefixes
            prefixes.append(prefix)

    def forward(self, features: Tensor) -> Tensor:
        """Map (1, frame_count, 80) log mel features to a (1, embedding_dim) embedding."""
        x = self._apply_conv(self._apply_front_end(features), "xvector.tdnn.linear", stride=2)
        x = self._apply_norm_relu(x, "xvector.tdnn.nonlinear")
        segment_indices = torch.arange(x.shape[2]) // SEGMENT_FRAMES
        is_same_segment = (segment_indices[:, None] == segment_indices).float()
        segment_pooling = is_same_segment / is_same_segment.sum(0)
        for block_number, dilation in enumerate(BLOCK_DILATIONS, 1):
            for prefix in self._list_dense_layers(block_number):
                x = torch.cat([x, self._apply_dense_layer(x, prefix, dilation, segment_pooling)], 1)
            x = self._apply_norm_relu(x, f"xvector.transit{block_number}.nonlinear")
            x = self._apply_conv(x, f"xvector.transit{block_number}.linear")
        x = self._apply_norm_relu(x, "xvector.out_nonlinear")
        statistics = torch.cat([x.mean(2, keepdim=True), x.std(2, keepdim=True)], 1)
        embedding = self._apply_conv(statistics, "xvector.dense.linear")
        return self._apply_batch_norm(embedding, "xvector.dense.nonlinear.batchnorm").flatten(1)


def export_onnx(checkpoint_path: Path, output_path: Path) -> None:
    """Write the checkpoint as an ONNX network that accepts any number of frames."""
    network = CamPlusPlus(torch.load(checkpoint_path, "cpu", weights_only=True)).eval()
    example_features = torch.zeros(1, 300, 80)
    with warnings.catch_warnings(action="ignore"):  # tracer and deprecation warnings
        torch.onnx.export(
            network,
            (example_features,),
            output_path,
            dynamo=False,
            input_names=["x"],
            dynamic_axes={"x": {1: "frames"}},
        )
