"""The `data` section."""

from typing import Annotated, Self

from pydantic import ByteSize, Field, model_validator

from opforge.config import Config, Listed, Names
from opforge.data.dataset import Dataset
from opforge.data.opening import open_dataset
from opforge.data.options import ReadOptions
from opforge.physics.catalog import AnyEquation


class SplitConfig(Config):
    """Each held-out part is a fraction of the samples if below 1, else their count."""

    validation: float | None = Field(None, gt=0)
    test: float | None = Field(None, gt=0)
    calibration: float | None = Field(None, ge=0)
    train: int | None = Field(None, ge=1)
    """The most training samples to use."""
    shuffle: bool = True
    """Whether samples are assigned at random. If not, the held-out ones come first."""
    seed: int = Field(0, ge=0)
    """Apart from the run's seed, so that runs with different seeds are scored on the same samples."""


class DataConfig(ReadOptions):
    uri: str | None = None
    simulate: AnyEquation | None = None
    test: str | None = None
    """Test data of its own, in place of a part of `uri`."""
    state: Names | None = None
    inputs: Names | None = None
    targets: Names | None = None
    params: Names | None = None
    history: int | None = Field(None, ge=1, le=256)
    periodic: Annotated[tuple[bool, ...], Listed] | None = None
    mask: str | None = None
    """A static field that is positive inside the domain."""
    grid: Annotated[tuple[Annotated[int, Field(ge=4, le=4096)], ...], Listed] | None = None
    """The grid that a point cloud is put on."""
    augment: bool | Names = Field(True, union_mode="left_to_right")
    """Whether to use the symmetries that the data declares; or the names of symmetries to use."""
    vectors: Names = ()
    """Fields whose channels are components along the axes, for the named symmetries."""
    split: SplitConfig = SplitConfig()
    memory: ByteSize = ByteSize(4 * 10**9)
    """Data up to this size is kept in memory. More is streamed, with buffers of about this size at most."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.uri is None and self.simulate is None:
            raise ValueError("there is nothing to train on. Pass --data, or set data.uri or data.simulate.")
        if self.uri is not None and self.simulate is not None:
            raise ValueError("set data.uri or data.simulate, not both. --data replaces either.")
        return self

    def open(self, uri: str) -> Dataset:
        return open_dataset(uri, **self.reading())
