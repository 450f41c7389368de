"""Turning a config's data into files that every worker can open."""

from opforge.cluster.config import ClusterConfig
from opforge.data.config import DataConfig
from opforge.data.simulation import cache_name
from opforge.data.splits import held_out_counts
from opforge.storage import absolute, storage_uri
from opforge.workflows.simulate import run_simulation


def materialise(data: DataConfig, cluster: ClusterConfig) -> DataConfig:
    data = data.replace(uri=data.uri and absolute(data.uri), test=data.test and absolute(data.test))
    if data.simulate is None:
        return data
    # Held-out samples are extra, and come first, so that they stay the same when `samples` changes.
    counts = held_out_counts(data.split, data.simulate.samples, hold_out_test=data.test is None)
    equation = data.simulate.replace(samples=data.simulate.samples + sum(counts.values()))
    dataset = run_simulation(equation, storage_uri("datasets", cache_name(equation)), cluster)
    return data.replace(uri=dataset.uri, simulate=None, split=data.split.replace(**counts, shuffle=False))
