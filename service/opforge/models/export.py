"""An Operator as an ONNX graph, from physical fields to physical fields."""

import logging
import warnings

import torch
from torch import Tensor, nn

from opforge.errors import InputError
from opforge.models.inputs import masked
from opforge.models.operator import Operator

OUTPUT = "prediction"
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less the graph


class _Named(nn.Module):
    def __init__(self, operator: Operator, names: list[str]) -> None:
        super().__init__()
        self.network, self.task, self.names = operator.network, operator.task, names

    def forward(self, *arrays: Tensor) -> Tensor:
        given = dict(zip(self.names, arrays, strict=True))
        fields = masked({name: given[name] for name in self.task.given}, self.task.mask)
        return self.network(self.task.pack(fields, given))


def to_onnx(operator: Operator, grid: tuple[int, ...]) -> bytes:
    """One step on this grid, for any batch size."""
    if 4 * operator.parameter_count > _MOST_BYTES:
        raise InputError("The model's weights are above the 2 GiB that one ONNX file holds.")
    shapes = operator.task.input_shapes(grid)
    examples = tuple(torch.ones(2, *shape[1:]) for shape in shapes.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Named(operator, list(shapes)).eval(),
            examples,
            input_names=list(shapes),
            output_names=[OUTPUT],
            dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()
