"""The Operator: all that inference needs, in physical units."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from opforge.config import Config
from opforge.data.dataset import Values
from opforge.data.task import Task
from opforge.errors import DivergedError, InputError, NotFoundError
from opforge.models.backbone import AnyBackbone
from opforge.models.inputs import Inputs, Params, Query, check_inputs
from opforge.models.network import Network
from opforge.models.smooth import SmoothConvolution
from opforge.models.trust import Answer, Trust
from opforge.runtime import pass_size
from opforge.storage import write_atomically

FORMAT_VERSION = 1
SPEC_FILE = "operator.json"
WEIGHTS_FILE = "weights.safetensors"
OPERATOR_PATH = "data/operator"
"""Where an MLflow model keeps its Operator."""
MAX_OUTPUT_VALUES = 1 << 32


class OperatorSpec(Config):
    model: AnyBackbone
    task: Task
    provenance: dict[str, Any] = {}  # noqa: RUF012
    metrics: dict[str, float] = {}  # noqa: RUF012
    """On its test data."""
    trust: Trust | None = None
    """None if it is uncalibrated."""


class Operator:
    """Arrays are channels-last, batch first, and may be on any grid over the training domain."""

    def __init__(self, spec: OperatorSpec, weights: dict[str, Tensor], device: str | torch.device = "cpu") -> None:
        self.spec = spec
        self.task = spec.task
        self.device = torch.device(device)
        with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random state alone
            self.network = Network(spec.model, spec.task)
        self.network.load_state_dict(weights)
        self.network.to(self.device).eval().requires_grad_(False)

    @property
    def history(self) -> int:
        """The number of input frames; 0 for a steady model."""
        return self.task.history

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    @property
    def weight_bytes(self) -> int:
        """In memory, where smooth kernels are expanded to a matrix for each mode."""
        expanded = (layer.weight for layer in self.network.modules() if isinstance(layer, SmoothConvolution))
        return sum(weight.nbytes for weight in (*self.network.parameters(), *expanded))

    def predict(self, inputs: Inputs, params: Params = None, points: ArrayLike | None = None) -> Values:
        """The targets, or the frame after a history, as (batch, *grid or point, channel)."""
        return finite(self.compute(check_inputs(self.task, inputs, params, points), judge=False)).values

    def rollout(self, history: Inputs, steps: int, params: Params = None, points: ArrayLike | None = None) -> Values:
        """The `steps` frames after a history, as (batch, frame, *grid or point, channel)."""
        self.check_steps(steps)
        return finite(self.compute(check_inputs(self.task, history, params, points), steps, judge=False)).values

    def answer(
        self, inputs: Inputs, steps: int | None = None, params: Params = None, points: ArrayLike | None = None
    ) -> Answer:
        """As `predict`, or `rollout` if there are steps, with the error bound and the out-of-distribution flags."""
        if steps is not None:
            self.check_steps(steps)
        return finite(self.compute(check_inputs(self.task, inputs, params, points), steps))

    def check_steps(self, steps: Any) -> None:
        if not self.task.state:
            raise InputError("This model is steady, so it takes no steps.")
        if isinstance(steps, bool) or not hasattr(steps, "__index__") or steps < 1:
            raise InputError(f"steps must be a whole number from 1 up, not {steps!r:.40}.")

    @torch.inference_mode()
    def compute(self, query: Query, steps: int | None = None, judge: bool = True) -> Answer:
        """Each sample on its own, whether or not the others come out finite."""
        task, trust = self.task, self.spec.trust if judge else None
        space = query.grid if query.points is None else query.points.shape[1:2]
        shape = (query.batch, steps or 1, *space, task.output_channels)
        if math.prod(shape) > MAX_OUTPUT_VALUES:
            raise InputError(f"The answer would hold {math.prod(shape):,} values; the limit is {MAX_OUTPUT_VALUES:,}.")
        frames, novelty = np.empty(shape, np.float32), np.empty(query.batch)
        size = pass_size(math.prod(query.grid), self.device)
        for start in range(0, query.batch, size):
            rows = slice(start, start + size)
            inputs = query.packed(task, rows)
            if trust:
                novelty[rows] = trust.novelty(task, inputs)
            for step, frame in enumerate(self.network.rollout(inputs.to(self.device), steps or 1)):
                frames[rows, step] = query.located(task, rows, frame.cpu().numpy())
        bound = trust.bound(steps) if trust and query.grid == task.grid.shape else None
        return Answer(frames if steps else frames[:, 0], bound, novelty if trust else None)

    def save(self, folder: str | Path) -> None:
        weights = safetensors.torch.save({name: values.cpu() for name, values in self.network.state_dict().items()})
        spec = json.loads(self.spec.model_dump_json())
        header = {"format_version": FORMAT_VERSION, "sha256": _checksums(spec, weights)}
        write_atomically(Path(folder, WEIGHTS_FILE), weights)
        write_atomically(Path(folder, SPEC_FILE), json.dumps(header | spec, indent=1).encode())

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "cpu") -> Self:
        try:
            stored = json.loads(Path(folder, SPEC_FILE).read_bytes())
            version = stored.pop("format_version")
            checksums = dict(stored.pop("sha256")) if version == FORMAT_VERSION else {}
            weights = Path(folder, WEIGHTS_FILE).read_bytes()
        except (FileNotFoundError, NotADirectoryError) as error:
            raise NotFoundError(
                f"{folder} is not a model: it has no {Path(error.filename).name}. "
                "Give an Operator's folder, models:/NAME/VERSION or models:/NAME@ALIAS."
            ) from None
        except (ValueError, KeyError, AttributeError, TypeError):
            raise InputError(f"{Path(folder, SPEC_FILE)} is damaged.") from None
        if version != FORMAT_VERSION:
            raise InputError(f"{folder} has format version {version}, which needs a newer opforge.")
        for name, checksum in _checksums(stored, weights).items():
            if checksums.get(name) != checksum:
                raise InputError(f"{Path(folder, name)} is damaged: its checksum does not match.")
        return cls(OperatorSpec.parse(stored), safetensors.torch.load(weights), device)


def finite(answer: Answer) -> Answer:
    if not np.isfinite(answer.values).all():
        raise DivergedError("The prediction is not finite: the input or the rollout is far outside the training data.")
    return answer


def _checksums(spec: dict[str, Any], weights: bytes) -> dict[str, str]:
    """Of the JSON's values, so that its white space and line ends do not matter."""
    contents = {SPEC_FILE: json.dumps(spec).encode(), WEIGHTS_FILE: weights}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
