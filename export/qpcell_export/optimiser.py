"""Muon for weight matrices and AdamW for the rest, written so that a CUDA graph can record a step."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95


class Optimiser:
    """Muon (Jordan et al., 2024) makes each matrix's update orthogonal. It is scaled to share AdamW's rate."""

    def __init__(self, parameters: Iterable[nn.Parameter], weight_decay: float, muon: bool) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        device = trained[0].device
        self.rate = torch.zeros((), device=device)
        """Set it in place before each step."""
        self._weight_decay = weight_decay
        self._matrices: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for parameter in trained:
            is_matrix = muon and parameter.ndim > 1 and min(parameter.shape[:2]) >= 8
            (self._matrices[len(parameter), parameter[0].numel()] if is_matrix else others).append(parameter)
        self._momenta = [torch.zeros(len(group), *shape, device=device) for shape, group in self._matrices.items()]
        groups = [
            {"params": [parameter for parameter in others if parameter.ndim > 1], "weight_decay": weight_decay},
            {"params": [parameter for parameter in others if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        on_gpu = device.type == "cuda"
        self._adam = torch.optim.AdamW(groups, self.rate, (0.9, 0.98), fused=on_gpu, capturable=on_gpu)

    @torch.no_grad()
    def step(self) -> None:
        self._adam.step()
        for (shape, group), momentum in zip(self._matrices.items(), self._momenta, strict=True):
            gradient = torch.stack([(0 * each if each.grad is None else each.grad).reshape(shape) for each in group])
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            updates = _orthogonal(gradient.lerp(momentum, _MOMENTUM)) * (self.rate * 0.2 * max(shape) ** 0.5)
            torch._foreach_mul_(group, 1 - self.rate * self._weight_decay)
            torch._foreach_sub_(group, [u.reshape(p.shape) for u, p in zip(updates, group, strict=True)])

    def state_dict(self) -> dict:
        return {"adam": self._adam.state_dict()["state"], "momenta": self._momenta}

    def load_state_dict(self, state: dict) -> None:
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state["adam"]})
        for group in self._adam.param_groups:
            group["lr"] = self.rate  # loading made a copy
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)


def _orthogonal(matrices: Tensor) -> Tensor:
    """Bring all singular values near 1 by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
