"""AdamW with gradient clipping, on fp32 master weights with optional bf16 working copies."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from workbench.training.settings import Settings


class Optimiser:
    """AdamW for the trainable parameters of `module`, which are cast to `dtype`.

    No method reads a tensor on the host, so the GPU is never synchronised and a CUDA graph can
    capture every operation.
    """

    def __init__(self, module: nn.Module, settings: Settings, dtype: torch.dtype) -> None:
        trainable = {
            name: parameter
            for name, parameter in module.named_parameters()
            if parameter.requires_grad
        }
        self.working_parameters = list(trainable.values())
        self.weights = {name: parameter.detach() for name, parameter in trainable.items()}
        self._masters = list(self.weights.values())
        self._has_working_copies = dtype != torch.float32
        self._gradients = [torch.zeros_like(master) for master in self._masters]
        for parameter, master, gradient in zip(
            self.working_parameters, self._masters, self._gradients, strict=True
        ):
            parameter.data = master.to(dtype)
            master.grad = gradient

        device = self._masters[0].device
        self._max_grad_norm = settings.clip or torch.inf
        self.lr = torch.zeros((), device=device)
        self.loss = torch.zeros((), device=device)
        self.grad_norm = torch.zeros((), device=device)
        self._grad_scale = torch.ones((), device=device)
        self._diverged = torch.zeros((), device=device)
        # Without weight decay on embeddings, a model can omit the rows that its data never uses.
        embedding_ids = {
            id(child.weight) for child in module.modules() if isinstance(child, nn.Embedding)
        }
        decayed: list[Tensor] = []
        undecayed: list[Tensor] = []
        for parameter, master in zip(self.working_parameters, self._masters, strict=True):
            has_decay = parameter.ndim > 1 and id(parameter) not in embedding_ids
            (decayed if has_decay else undecayed).append(master)
        groups = [
            {"params": decayed, "weight_decay": settings.weight_decay},
            {"params": undecayed, "weight_decay": 0.0},
        ]
        self._adamw = torch.optim.AdamW(
            groups, self.lr, fused=True, capturable=device.type == "cuda"
        )
        # The fused kernel reads these GradScaler attributes. Here `grad_scale` clips the gradient,
        # and `found_inf` skips the update after divergence.
        vars(self._adamw).update(grad_scale=self._grad_scale, found_inf=self._diverged)
        for master in self._masters:
            self._adamw.state[master] = {
                "step": torch.zeros((), device=device),
                "exp_avg": torch.zeros_like(master),
                "exp_avg_sq": torch.zeros_like(master),
            }

    def accumulate(self, loss: Tensor, first: bool) -> None:
        """Add the gradient of `loss` to the step's gradient, or overwrite that if `first`."""
        gradients: Sequence[Tensor] = torch.autograd.grad(
            loss, self.working_parameters, materialize_grads=True
        )
        combine = torch._foreach_copy_ if first else torch._foreach_add_
        combine(self._gradients, list(gradients))
        combine([self.loss], [loss.detach()])

    def collect_gradients(self, loss: Tensor) -> None:
        """Use the parameters' `grad`, as set by `backward`, as the step's gradient."""
        for parameter, gradient in zip(self.working_parameters, self._gradients, strict=True):
            if parameter.grad is None:
                gradient.zero_()
            else:
                gradient.copy_(parameter.grad)
            parameter.grad = None
        self.loss.copy_(loss)

    def update(self) -> None:
        """Update the weights. After a non-finite loss or gradient, they no longer change."""
        self.grad_norm.copy_(torch.nn.utils.get_total_norm(self._gradients, foreach=True))
        self._grad_scale.copy_((self.grad_norm / self._max_grad_norm).clamp(min=1))
        self._diverged.copy_(self._diverged.bool() | ~(self.loss + self.grad_norm).isfinite())
        self._adamw.step()
        self._sync_working_copies()

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return AdamW's state tensors, keyed by state name and parameter name."""
        return {
            f"{state_name}/{name}": tensor
            for name, master in self.weights.items()
            for state_name, tensor in self._adamw.state[master].items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Load the master weights and state tensors that are present in `tensors`."""
        for name, destination in (self.weights | self.get_state_tensors()).items():
            if name in tensors:
                destination.copy_(tensors[name])
        self._sync_working_copies()

    def release(self) -> None:
        """Restore the module's fp32 weights."""
        for parameter, master in zip(self.working_parameters, self._masters, strict=True):
            parameter.data = master
            master.grad = None

    def _sync_working_copies(self) -> None:
        if self._has_working_copies:
            torch._foreach_copy_(
                [parameter.data for parameter in self.working_parameters], self._masters
            )
