"""Chebyshev-KAN (Eqs. 10-12), and its replacements in ablations A4 to A6."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from merc.models.dmhg_leds.settings import DmhgLedsSettings

BFLOAT16_VALUE_COUNT = 2**16


def compute_chebyshev_basis(x: Tensor, order: int) -> Tensor:
    """Return tanh(x), T_1(z), ..., T_order(z) for (..., d) inputs, as (..., order + 1, d).

    z = tanh(clamp(x, -1, 1))                          (Eq. 10)
    T_0 = 1,  T_1 = z,  T_n = 2 z T_(n-1) - T_(n-2)    (Eq. 11)
    """
    z = x.clamp(-1, 1).tanh()
    polynomials = [torch.ones_like(z), z]
    for _ in range(order - 1):
        polynomials.append(2 * z * polynomials[-1] - polynomials[-2])
    return torch.stack([x.tanh(), *polynomials[1:]], dim=-2)


@cache
def _build_lookup_tables(order: int) -> tuple[Tensor, Tensor]:
    """Return the basis and its derivative at every bfloat16 value, each (65536, order + 1)."""
    bit_patterns = torch.arange(BFLOAT16_VALUE_COUNT).to(torch.uint16)
    x = bit_patterns.view(torch.bfloat16).float().requires_grad_()
    with torch.enable_grad():
        basis = compute_chebyshev_basis(x, order)
        derivatives = [torch.autograd.grad(term.sum(), x, retain_graph=True)[0] for term in basis]
    return basis.detach().T.bfloat16().contiguous(), torch.stack(derivatives, dim=1).bfloat16()


def _lookup_rows(table: Tensor, x: Tensor) -> Tensor:
    """Index `table` with the bit patterns of the bfloat16 `x`, giving (*x.shape, order + 1)."""
    indices = x.view(torch.uint16).long().flatten(0, -2)
    if table[0].nbytes == torch.complex128.itemsize:
        # At the paper's order 7, a row is 16 bytes, and is faster to gather as a single element.
        packed_table = table.view(torch.complex128).T.expand(len(indices), -1)
        return packed_table.gather(1, indices).view(table.dtype).view(*x.shape, -1)
    return F.embedding(indices, table).view(*x.shape, -1)


class TabulatedBasis(torch.autograd.Function):
    """`compute_chebyshev_basis` for bfloat16 by table lookup, with shape (..., d, order + 1)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: int) -> Tensor:
        basis_table, derivative_table = _build_lookup_tables(order)
        ctx.save_for_backward(x)
        ctx.derivative_table = derivative_table
        return _lookup_rows(basis_table, x)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (x,) = ctx.saved_tensors
        terms = _lookup_rows(ctx.derivative_table, x).mul_(grad_output)
        # A product with ones is faster than `sum` over so short a dimension.
        return terms @ terms.new_ones(terms.shape[-1]), None


class ChebyshevKAN(nn.Module):
    """Kolmogorov-Arnold layer with a Chebyshev basis and (order + 2) d^2 + d parameters.

        y = W_base tanh(x) + b + sum_{n=0}^{order} C_n T_n(z)    (Eq. 12)

    Attributes:
        weight: (d, order + 1, d). Index 0 of the middle dimension is W_base, and index n is C_n.
        constant: (d, d), C_0. It acts as a second bias, because T_0 = 1.
        bias: (d,), b.
    """

    def __init__(self, hidden_size: int, order: int, init_std: float) -> None:
        super().__init__()
        self.order = order
        base = nn.Linear(hidden_size, hidden_size)
        coefficients = torch.randn(hidden_size, order + 1, hidden_size) * init_std
        self.constant = nn.Parameter(coefficients[:, 0].clone())
        coefficients[:, 0] = base.weight.detach()
        # The order dimension is innermost in memory, to match the layout of TabulatedBasis.
        self.weight = nn.Parameter(coefficients.mT.contiguous().mT)
        self.bias = base.bias

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., d) inputs to (..., d) outputs."""
        if x.dtype == torch.bfloat16 and x.is_cpu:
            basis = TabulatedBasis.apply(x, self.order)
            weight = self.weight.mT
        else:
            basis = compute_chebyshev_basis(x, self.order)
            weight = self.weight
        return F.linear(basis.flatten(-2), weight.flatten(1), self.bias + self.constant.sum(dim=1))


class FourierKAN(nn.Module):
    """Kolmogorov-Arnold layer with a Fourier basis: y = b + sum_n A_n cos(n x) + B_n sin(n x).

    It has as many basis functions as a ChebyshevKAN of the same odd `order`.
    """

    def __init__(self, hidden_size: int, order: int, init_std: float) -> None:
        super().__init__()
        self.frequency_count = (order + 1) // 2
        self.linear = nn.Linear(2 * self.frequency_count * hidden_size, hidden_size)
        nn.init.normal_(self.linear.weight, std=init_std)

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., d) inputs to (..., d) outputs."""
        frequencies = torch.arange(1.0, self.frequency_count + 1, device=x.device)
        angles = x[..., None] * frequencies
        basis = torch.cat([angles.cos(), angles.sin()], dim=-1)
        return self.linear(basis.flatten(-2))


def build_transform(settings: DmhgLedsSettings) -> nn.Module:
    """Build the (..., d) -> (..., d) module that `settings.transform` names."""
    hidden_size = settings.width
    if settings.coefficient_scale == "width":
        init_std = 0.1 / hidden_size
    else:
        init_std = 0.1 / math.sqrt(hidden_size)
    match settings.transform:
        case "chebyshev_kan":
            return ChebyshevKAN(hidden_size, settings.order, init_std)
        case "fourier_kan":
            return FourierKAN(hidden_size, settings.order, init_std)
        case "mlp":
            return nn.Sequential(
                nn.Linear(hidden_size, hidden_size), nn.Tanh(), nn.Linear(hidden_size, hidden_size)
            )
        case "transformer_ffn":
            return nn.Sequential(
                nn.LayerNorm(hidden_size),
                nn.Linear(hidden_size, 4 * hidden_size),
                nn.GELU(),
                nn.Linear(4 * hidden_size, hidden_size),
            )
