"""Which GPUs can be used, why the others cannot, and which build of PyTorch would mend that."""

import os
import subprocess
import warnings

import torch

_INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{}"
# The oldest NVIDIA driver, and the compute capabilities, that PyTorch's builds for each CUDA version take.
_CUDA_13_DRIVER, _CUDA_13_OLDEST_CARD = 580, 7.5
_CUDA_12_DRIVER, _CUDA_12_OLDEST_CARD, _CUDA_12_NEWEST_CARD = 525, 5.0, 9.0


def cuda_names() -> list[str]:
    """The GPUs that PyTorch sees through a driver that suits it. None of them is opened."""
    with warnings.catch_warnings(action="ignore"):  # `why_no_cuda` says it better.
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


def why_unusable(name: str) -> str | None:
    """Run a kernel on a GPU. If that fails, return the cause and the remedy."""
    try:
        _run_a_kernel(name)
    except RuntimeError as error:
        problem = f"{name} cannot run PyTorch {torch.__version__}'s kernels ({first_line(error)})."
        if name.startswith("cuda") and "no kernel image" in str(error):
            major, minor = torch.cuda.get_device_capability(name)
            return f"{problem} {_advice(major + minor / 10, _ask_driver('driver_version'))}"
        return problem
    return None


def why_no_cuda() -> str | None:
    """For when PyTorch sees no GPU: the cause and the remedy, if the machine does have an NVIDIA card."""
    hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden_on_purpose or not (card := _ask_driver("name")):
        return None
    driver, capability = _ask_driver("driver_version"), _ask_driver("compute_cap")
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    return (
        f"PyTorch {torch.__version__} is built for {build}, and cannot use the {card} with driver {driver}. "
        + _advice(_leading_number(capability), driver)
    )


def first_line(error: BaseException) -> str:
    """CUDA's errors go on with advice for PyTorch's developers."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _run_a_kernel(name: str) -> None:
    torch.ones(2, device=name).sum().item()


def _advice(capability: float | None, driver: str) -> str:
    """Whatever is not known of the card or its driver is taken to be recent."""
    capability = capability or _CUDA_13_OLDEST_CARD
    version = _leading_number(driver) or _CUDA_13_DRIVER
    if capability < _CUDA_12_OLDEST_CARD:
        return "The card is too old for any current build of PyTorch."
    if capability >= _CUDA_13_OLDEST_CARD and version >= _CUDA_13_DRIVER:
        return f"Install the build for CUDA 13: {_INSTALL.format('cu130')}"
    if capability > _CUDA_12_NEWEST_CARD:
        return f"Update NVIDIA's driver to {_CUDA_13_DRIVER} or later."
    if version < _CUDA_12_DRIVER:
        return f"Update NVIDIA's driver to {_CUDA_13_DRIVER}, and run `hcft doctor`."
    return f"Install the build for CUDA 12.6: {_INSTALL.format('cu126')}"


def _leading_number(text: str) -> float | None:
    """535.104 for "535.104.05", and None for "[N/A]"."""
    try:
        return float(".".join(text.split(".")[:2]))
    except ValueError:
        return None


def _ask_driver(field: str) -> str:
    """What NVIDIA's driver says of the first card, or nothing if there is none."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""
    return answer.stdout.partition("\n")[0].strip()
