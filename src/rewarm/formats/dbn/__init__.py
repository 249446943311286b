"""Deep belief networks, as the `dbn` package pickled them."""

from dataclasses import replace
from pathlib import Path

from rewarm.errors import DataError, FormatError
from rewarm.files.atomic import write_bytes
from rewarm.files.compression import read_bytes
from rewarm.formats.dbn import graphs
from rewarm.formats.dbn.network import BeliefNetwork
from rewarm.formats.dbn.pickles import pickled, read_pickle
from rewarm.formats.request import Request
from rewarm.model.model import ModelData


def read(request: Request) -> ModelData:
    request.require_known_settings()
    if request.weights and request.weights != request.definition:
        raise FormatError(f"{request.definition} holds its own weights. Leave {request.weights} out.")
    file = str(request.definition)
    network = network_of(request.loaded, file) if request.loaded else read_pickle(read_bytes(request.definition), file)
    if request.purpose == "predict":
        return graphs.model_of(network)
    shape = (request.arrays or {}).get(graphs.DATA)
    if request.purpose != "fine-tune" or not shape or not shape[0]:
        raise DataError(
            f"{request.definition} holds neither data nor the state of a run. Open it with rewarm.dbn.load, "
            f"or train it further on arrays named {graphs.DATA!r} and {graphs.TARGET!r}."
        )
    if request.overrides.batch:
        network = replace(network, settings={**network.settings, "batch_size": request.overrides.batch})
    stages = (graphs.fine_tuning(network, shape[0]),) if network.outputs else graphs.pre_training(network, shape[0])
    return graphs.model_of(network, stages)


def write(model: ModelData, path: Path) -> None:
    write_bytes(path, pickled(network_of(model, str(path)), str(path)))


def network_of(model: ModelData, place: str) -> BeliefNetwork:
    if model.origin.family != graphs.FAMILY:
        raise FormatError(f"{place}: this model is of the {model.origin.family} family, not a deep belief network.")
    try:
        return BeliefNetwork.of_document(model.origin.documents[graphs.DOCUMENT], model.weights)
    except (LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{place}: its description of the estimator is damaged ({error}). Copy it again.") from error
