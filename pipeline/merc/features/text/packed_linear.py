"""Frozen linear layers with weights prepacked for oneDNN, for CPUs with native bfloat16."""

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """A linear layer whose weight is cast and reordered once instead of for every batch.

    Args:
        linear: The layer to replace.
        dtype: The dtype of the matrix product.
        batch_tokens: The typical number of input rows, for which oneDNN chooses the layout.
    """

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, batch_tokens: int) -> None:
        super().__init__()
        weight = linear.weight.detach().to(dtype)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, batch_tokens)
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype, copy=True)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.packed.dtype)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


def pack_linears(module: nn.Module, dtype: torch.dtype, batch_tokens: int) -> None:
    """Replace every `nn.Linear` in `module` with a PackedLinear."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, PackedLinear(child, dtype, batch_tokens))
