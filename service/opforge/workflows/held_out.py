"""The data that a trained model is scored on."""

import numpy as np

from opforge.cluster.config import ClusterConfig
from opforge.data.config import DataConfig
from opforge.data.dataset import Dataset
from opforge.data.examples import Examples
from opforge.data.opening import open_dataset
from opforge.data.options import ReadOptions
from opforge.data.roles import conform
from opforge.data.simulated import draws
from opforge.data.splits import Part
from opforge.errors import InputError
from opforge.models.operator import Operator
from opforge.storage import Uri
from opforge.training.problem import prepare
from opforge.workflows.config import RunConfig
from opforge.workflows.sources import materialise

_ADVICE = "Pass --data with samples that neither model has seen."
_MEMORY = DataConfig.model_fields["memory"].default


def whole(operator: Operator, dataset: Dataset) -> Examples:
    return Examples(dataset, operator.task, Part.whole(dataset), operator.device, _MEMORY)


def held_out_data(operator: Operator, uri: Uri | None, options: ReadOptions) -> Examples:
    """All of the data at `uri`, or else the model's own test data."""
    if uri is not None:
        return whole(operator, conform(open_dataset(uri, **dict(options)), operator.task))
    config, examples = _config(operator), _parts(operator)["test"]
    # A simulation can be repeated to round-off only, but its held-out samples are still the same ones.
    if (
        config.data.simulate is None
        and examples.dataset.fingerprint != operator.spec.provenance["test_data_fingerprint"]
    ):
        raise InputError(
            f"{examples.dataset.uri} has changed since training, so its test part is unknown. Pass --data."
        )
    return examples


def unseen_by(operator: Operator, examples: Examples, role: str = "champion") -> Examples:
    """Without the samples that this model was trained or chosen on, as far as its record tells."""
    provenance, dataset = operator.spec.provenance, examples.dataset
    if "config" not in provenance:
        return examples
    same_draws = draws(dataset) and draws(dataset) == provenance["data_draws"]
    if not same_draws and provenance["data_fingerprint"] != dataset.fingerprint:
        if _config(operator).data.uri == dataset.uri:
            raise InputError(f"{dataset.uri} has changed, so the {role} may have been trained on any sample. {_ADVICE}")
        return examples
    parts, samples, frames = _parts(operator), examples.part.samples, examples.part.frames
    for used in (parts["train"].part, parts["validation"].part):
        if frames is None or used.frames is None or set(frames) & set(used.frames):
            samples = np.setdiff1d(samples, used.samples)
    if not len(samples):
        raise InputError(f"The {role} was trained on all of the samples to compare on. {_ADVICE}")
    return Examples(dataset, examples.task, Part(samples, frames), examples.device, examples.memory)


def _config(operator: Operator) -> RunConfig:
    if "config" not in operator.spec.provenance:
        raise InputError("This model does not record its data. Pass --data.")
    return RunConfig.parse(operator.spec.provenance["config"])


def _parts(operator: Operator) -> dict[str, Examples]:
    return prepare(materialise(_config(operator), ClusterConfig(), with_forms=False), operator.device, operator).parts
