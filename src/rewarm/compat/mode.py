"""Where the stand-ins run. Caffe and Darknet keep that as a setting of the process, and so must these."""

from dataclasses import dataclass

from rewarm.engines.choice import OPENCL, TORCH
from rewarm.engines.device import Device
from rewarm.errors import DeviceError


@dataclass
class Mode:
    """`device` is the user's choice, which overrules the one that the script makes (`scripted`)."""

    device: str | None = None
    engine: str | None = None
    scripted: str | None = None

    def request(self, default: str) -> tuple[str, str | None]:
        return self.device or self.scripted or default, self.engine

    def overrule(self, device: str | None, engine: str | None) -> None:
        """A script's own `install()` leaves the choices of `rewarm run` as they are."""
        self.device, self.engine = device or self.device, engine or self.engine

    def use_gpu(self, number: int, call: str) -> None:
        if self.device:
            return
        found = gpus()
        if not 0 <= number < len(found):
            has = f"GPUs 0 to {len(found) - 1}" if found else "no usable GPU"
            raise DeviceError(
                f"The script calls {call} for GPU {number}, and this machine has {has}. To run it unchanged "
                "on the CPU, use `rewarm run --device cpu`, or install(device='cpu')."
            )
        self.scripted = found[number].name


def gpus() -> list[Device]:
    """Number the GPUs as PyTorch does, or else as OpenCL lists them."""
    return TORCH.gpus() or OPENCL.gpus()
