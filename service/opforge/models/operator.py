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
from opforge.data.examples import pass_size
from opforge.data.task import Task
from opforge.errors import DivergedError, InputError, NotFoundError
from opforge.models.backbone import AnyBackbone
from opforge.models.inputs import Inputs, Params, Query, check_inputs
from opforge.models.network import Network
from opforge.storage import write_atomically

FORMAT_VERSION = 1
SPEC_FILE = "operator.json"
WEIGHTS_FILE = "weights.safetensors"
MAX_OUTPUT_VALUES = 1 << 32


class OperatorSpec(Config):
    model: AnyBackbone
    task: Task
    provenance: dict[str, Any] = {}  # noqa: RUF012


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

    def predict(self, inputs: Inputs, params: Params = None, points: ArrayLike | None = None) -> Values:
        """The targets, or the frame after a history, as (batch, *grid or point, channel)."""
        return self.answer(check_inputs(self.task, inputs, params, points))

    def rollout(self, history: Inputs, steps: int, params: Params = None, points: ArrayLike | None = None) -> Values:
        """The `steps` frames after a history, as (batch, frame, *grid or point, channel)."""
        self.check_steps(steps)
        return self.answer(check_inputs(self.task, history, params, points), steps)

    def check_steps(self, steps: Any) -> None:
        if not self.task.state:
            raise InputError("This model is steady, so it takes no steps.")
        if isinstance(steps, bool) or not hasattr(steps, "__index__") or steps < 1:
            raise InputError(f"steps must be a whole number from 1 up, not {steps!r:.40}.")

    @torch.inference_mode()
    def answer(self, query: Query, steps: int | None = None) -> Values:
        space = query.grid if query.points is None else query.points.shape[1:2]
        shape = (query.batch, steps or 1, *space, self.task.output_channels)
        if math.prod(shape) > MAX_OUTPUT_VALUES:
            raise InputError(f"The answer would hold {math.prod(shape):,} values; the limit is {MAX_OUTPUT_VALUES:,}.")
        frames = np.empty(shape, np.float32)
        size = pass_size(math.prod(query.grid), self.device)
        for start in range(0, query.batch, size):
            rows = slice(start, start + size)
            inputs = query.packed(self.task, rows, self.device)
            for step in range(steps or 1):
                frame = self.network(inputs)
                frames[rows, step] = query.located(self.task, rows, frame.cpu().numpy())
                if step + 1 < (steps or 1):
                    inputs = self.task.advance(inputs, frame)
        if not np.isfinite(frames).all():
            raise DivergedError(
                "The prediction is not finite: the input or the rollout is far outside the training data."
            )
        return frames if steps else frames[:, 0]

    def save(self, folder: str | Path) -> None:
        weights = safetensors.torch.save({name: values.cpu() for name, values in self.network.state_dict().items()})
        header = {"format_version": FORMAT_VERSION, "weights_sha256": hashlib.sha256(weights).hexdigest()}
        write_atomically(Path(folder, WEIGHTS_FILE), weights)
        write_atomically(
            Path(folder, SPEC_FILE), json.dumps(header | self.spec.model_dump(mode="json"), indent=1).encode()
        )

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "cpu") -> Self:
        try:
            stored = json.loads(Path(folder, SPEC_FILE).read_bytes())
            version, checksum = stored.pop("format_version"), stored.pop("weights_sha256")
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
        if hashlib.sha256(weights).hexdigest() != checksum:
            raise InputError(f"{Path(folder, WEIGHTS_FILE)} is damaged: its checksum does not match.")
        return cls(OperatorSpec.parse(stored), safetensors.torch.load(weights), device)
