"""The JSON of the Open Inference Protocol."""

from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt


class InputTensor(BaseModel):
    name: str = Field(max_length=256)
    shape: list[NonNegativeInt] = Field(max_length=8)
    datatype: str = Field(max_length=16, examples=["FP32"])
    data: list[Any] | None = None
    parameters: dict[str, Any] | None = None


class RequestedOutput(BaseModel):
    name: str = Field(max_length=256)
    parameters: dict[str, Any] | None = None


class InferRequest(BaseModel):
    id: str | None = None
    inputs: list[InputTensor] = Field(max_length=256)
    outputs: list[RequestedOutput] | None = Field(None, max_length=256)
    parameters: dict[str, Any] | None = Field(None, description="The model's scalar parameters, and `steps`.")


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class OutputTensor(TensorMetadata):
    data: list[float | bool] | None = None
    parameters: dict[str, int] | None = None


class Verdict(BaseModel):
    """What is not calibrated is left out."""

    version: str
    calibrated: bool
    error_bound: float | None = Field(None, description="Of each sample's relative L2 error, in every frame.")
    coverage: float | None = Field(None, description="The share of in-distribution samples within the bound.")
    rollout_horizon: int | None = Field(None, description="The most steps whose bound is within the model's tolerance.")
    out_of_distribution: bool | None = Field(None, description="Whether any sample is unlike the training data.")
    novelty: float | None = Field(None, description="Of the most unusual sample, with 1 at the threshold.")


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: Verdict
    outputs: list[OutputTensor]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "opforge"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    parameters: dict[str, Any]


class ServerMetadata(BaseModel):
    name: str = "opforge"
    version: str
    extensions: list[str] = ["binary_tensor_data"]


class Error(BaseModel):
    error: str
