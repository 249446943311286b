"""Every refusal is a `RewarmError` whose text gives the place, the cause and the remedy."""

import warnings


class RewarmError(Exception):
    """Something that the user can put right."""


class FormatError(RewarmError):
    """A file is missing, damaged, or not what it was given as."""


class ModelError(RewarmError):
    """A model's layers, weights or inputs do not fit together."""


class NonFiniteError(ModelError):
    """Weights give NaN or infinity for sound input."""


class DataError(RewarmError):
    """A data set or image cannot be used."""


class DeviceError(RewarmError):
    """A device or engine cannot do what was asked."""


class OutOfMemoryError(DeviceError):
    """The work does not fit the device or the memory limit."""


class TrainingError(RewarmError):
    """A run cannot start or go on."""


class RewarmWarning(UserWarning):
    """Work goes on, but perhaps not as the user meant."""


def warn(message: str) -> None:
    warnings.warn(message, RewarmWarning, stacklevel=2)
