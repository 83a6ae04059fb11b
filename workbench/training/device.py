"""Select the device and the precision, and speed up matrix multiplications on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from jobs.errors import UserError
from workbench.training.settings import Precision


def get_default_device() -> torch.device:
    """Return the GPU if one is available, otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Resolve `precision` to a dtype. "auto" is bf16 if `device` supports it natively.

    Raises:
        UserError: If `precision` is "bf16" and `device` is a GPU without native support.
    """
    if device.type == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if precision == "bf16" and not has_native_bf16:
            raise UserError(f"{torch.cuda.get_device_name()} has no bf16. Set precision=fp32.")
    else:
        has_native_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    use_bf16 = precision == "bf16" or (precision == "auto" and has_native_bf16)
    return torch.bfloat16 if use_bf16 else torch.float32


def is_out_of_memory(error: RuntimeError | MemoryError) -> bool:
    """Return whether `error` is a failed memory allocation on any device."""
    # On a CPU, and inside cuBLAS, torch raises a plain RuntimeError.
    markers = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    is_memory_error = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_memory_error or any(marker in str(error) for marker in markers)


@contextmanager
def use_fast_fp32_matmul() -> Iterator[None]:
    """Route fp32 matrix multiplications to oneDNN if that loses no precision.

    On AMD processors oneDNN is twice as fast as MKL. torch uses it only if rounding to bf16 is
    allowed. oneDNN does round on processors with matrix units; a probe detects that, and the
    setting is then reverted.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision = matmul.fp32_precision
    matmul.fp32_precision = "bf16"
    try:
        probe = torch.full((256, 256), 1 + 2**-20)
        if not torch.equal(probe @ torch.eye(256), probe):
            matmul.fp32_precision = previous_precision
        yield
    finally:
        matmul.fp32_precision = previous_precision
