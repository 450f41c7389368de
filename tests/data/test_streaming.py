import os
import subprocess
import threading
import uuid

import numpy as np
import pytest
import s3fs
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import opforge
import servers
from opforge.data.cache import RangeCache
from opforge.data.streaming import shuffled_in_lanes
from opforge.ports import free_port
from opforge.training.loop import fit
from opforge.training.team import Team
from processes import OPFORGE
from support import TINY, Recorder, fit_here, problem_for, random_inputs, smooth
from writing import save_hdf5, values


def uploaded(path, uri=None):
    uri = uri or f"s3://opforge/{uuid.uuid4().hex}/{path.name}"
    s3fs.S3FileSystem().put_file(str(path), uri)
    return uri


def epoch_of(examples, seed=0):
    plan = examples.shuffled(8, np.random.default_rng(seed))
    return plan, list(examples.batches(plan))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=40), st.integers(1, 20), st.integers(0, 9))
def test_an_epoch_has_every_example_once_in_full_batches(blocks, size, seed):
    plan = shuffled_in_lanes(np.cumsum([0, *blocks]), size, 10, np.random.default_rng(seed))
    assert sorted(np.concatenate(plan)) == list(range(sum(blocks)))
    assert {len(batch) for batch in plan[:-1]} <= {size}


def test_the_shuffle_mixes_blocks_and_differs_by_epoch():
    first, second = (
        np.array(shuffled_in_lanes(np.arange(0, 4097, 16), 16, 32, np.random.default_rng(e))) for e in (0, 1)
    )
    assert all(len(set(batch // 16)) == 16 for batch in first)
    assert abs(np.corrcoef(first.ravel(), np.arange(4096))[0, 1]) < 0.15
    assert max(len(set(a) & set(b)) for a in first for b in second) <= 3


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(1, 56)), max_size=8), st.integers(0, 200), st.integers(1, 56)
)
def test_the_cache_returns_what_it_holds_and_names_the_rest(tmp_path_factory, stored, start, length):
    cache, content = RangeCache(tmp_path_factory.mktemp("cache") / "a.db", 1 << 20), bytes(range(256))
    for first, count in stored:
        cache.add("a", first, content[first : first + count])
    cache.add("b", 0, bytes(256))
    buffer = bytearray(length)
    missing = {i for begin, end in cache.fill("a", start, memoryview(buffer)) for i in range(begin, end)}
    held = {i for first, count in stored for i in range(first, first + count)}
    assert missing == set(range(start, start + length)) - held
    assert all(buffer[i - start] == i for i in range(start, start + length) if i in held)


def test_the_cache_is_bounded(tmp_path):
    cache = RangeCache(tmp_path / "a.db", 2_000_000)
    for number in range(200):
        cache.add("a", number * 100_000, bytes(100_000))
    assert (tmp_path / "a.db").stat().st_size < 2_200_000
    assert cache.fill("a", 0, memoryview(bytearray(5))) == [(0, 5)]
    assert cache.fill("a", 199 * 100_000, memoryview(bytearray(5))) == []


@pytest.mark.parametrize("memory", ["1kB", "60kB"])
@pytest.mark.parametrize("history", [0, 3])
def test_streamed_batches_equal_those_from_memory(tmp_path, history, memory):
    arrays = {"u": values(30, 40, 16), "t": np.arange(40), "x": np.arange(16), "f": values(30, 16), "nu": values(30)}
    path = save_hdf5(tmp_path / "a.h5", arrays if history else {"x": values(900, 16), "y": values(900, 16)})
    settings = [f"data.history={history}"] * bool(history)
    streamed, resident = (
        problem_for(path, *settings, f"data.memory={size}").parts["train"] for size in (memory, "1GB")
    )
    assert streamed.streamed
    assert not resident.streamed
    plan, batches = epoch_of(streamed)
    for ours, theirs in [
        *zip(batches, resident.batches(plan), strict=True),
        *zip(streamed.sweep(streamed.spread(20)), resident.sweep(resident.spread(20)), strict=True),
    ]:
        assert torch.equal(ours.inputs, theirs.inputs)
        assert torch.equal(ours.targets, theirs.targets)


def test_a_streamed_nan_is_raised_when_it_is_read(tmp_path):
    x = random_inputs(400)
    x[problem_for(save_hdf5(tmp_path / "a.h5", {"x": x, "y": x})).parts["train"].part.samples[-1], 0, 0] = np.nan
    problem = problem_for(save_hdf5(tmp_path / "b.h5", {"x": x, "y": x}), "data.memory=100kB")
    with pytest.raises(opforge.InputError, match="b.h5: field 'x' has a NaN"):
        fit(problem, Recorder(), Team())


@pytest.mark.parametrize(
    "save",
    [
        save_hdf5,
        lambda path, arrays: save_hdf5(path, arrays, compression="gzip", chunks=(1, 64, 64)),
        lambda path, arrays: np.savez(path.open("wb"), **arrays),
    ],
)
def test_each_worker_fetches_only_its_share_and_only_once(s3_proxy, tmp_path, save):
    arrays = {"x": values(600, 64, 64), "y": values(600, 64, 64)}
    save(tmp_path / "mes données.dat", arrays)
    examples = problem_for(uploaded(tmp_path / "mes données.dat"), "data.memory=16MB", "data.periodic=true").parts[
        "train"
    ]
    share = [Team(1, 2).share(len(batch)).of(batch) for batch in examples.shuffled(8, np.random.default_rng(0))]
    s3_proxy.reset()
    targets = torch.cat([batch.targets for batch in examples.batches(share)])
    assert_array_equal(targets[..., 0], arrays["y"][examples.part.samples[np.concatenate(share)]])
    assert s3_proxy.sent.value < 1.2 * 2 * targets.nbytes
    epoch_of(examples)
    s3_proxy.reset()
    epoch_of(examples, seed=1)
    assert s3_proxy.gets.value == 0


def test_overlapping_windows_fetch_their_frames_once(s3_proxy, tmp_path):
    arrays = {"u": values(40, 60, 64, 48), "t": np.arange(60), "x": np.arange(64), "y": np.arange(48)}
    uri = uploaded(save_hdf5(tmp_path / "a.h5", arrays))
    examples = problem_for(uri, "data.memory=28MB", "data.history=4", "train.batch_size=8", "data.periodic=true").parts[
        "train"
    ]
    s3_proxy.reset()
    epoch_of(examples)
    assert s3_proxy.sent.value < 1.2 * arrays["u"][:32].nbytes


def test_a_format_that_is_read_whole_is_fetched_once(s3_proxy, tmp_path):
    x = values(50, 40, 30)
    scipy.io.savemat(tmp_path / "a.mat", {"x": x, "y": x})
    uri = uploaded(tmp_path / "a.mat")
    s3_proxy.reset()
    for _ in range(2):
        assert_array_equal(opforge.open_dataset(uri).read("y")[..., 0], x)
    assert s3_proxy.sent.value < 1.05 * (tmp_path / "a.mat").stat().st_size


def test_a_changed_object_is_noticed(s3_proxy, tmp_path):
    old, new = values(50, 40, 30), values(50, 40, 30)
    uri = uploaded(save_hdf5(tmp_path / "a.h5", {"x": old, "y": old}))
    before = opforge.open_dataset(uri)
    before.read("x")
    uploaded(save_hdf5(tmp_path / "a.h5", {"x": new, "y": new}), uri)
    with pytest.raises(opforge.InputError, match="changed while it was being read"):
        before.read("y")
    after = opforge.open_dataset(uri)
    assert_array_equal(after.read("x")[..., 0], new)
    assert after.fingerprint != before.fingerprint


def test_training_survives_a_ten_second_outage_with_the_same_result(s3_proxy, tmp_path):
    x = random_inputs(400, (32, 32))
    path = save_hdf5(tmp_path / "a.h5", {"x": x, "y": smooth(x)})
    settings = ("data.memory=300kB", "data.cache=0", "train.epochs=2")
    recovery = threading.Timer(10, setattr, (s3_proxy.down, "value", 0))

    class Unplugging(Recorder):
        def progress(self, fraction, status):
            if fraction > 0.1 and not recovery.ident:
                s3_proxy.down.value = 1
                recovery.start()

    trained = fit(problem_for(uploaded(path), *settings), Unplugging(), Team())
    assert not recovery.is_alive()
    torch.testing.assert_close(trained.weights, fit_here(path, *settings)[0].weights, atol=0, rtol=0)


def test_a_simulation_on_s3_trains_and_a_glob_reads_its_shards(s3_proxy, tmp_path):
    settings = {"samples": 30, "resolution": 12, "shard_size": 8}
    remote, local = (opforge.simulate("darcy", out, **settings) for out in ("s3://opforge/darcy", tmp_path))
    assert remote.fingerprint == local.fingerprint
    assert_array_equal(opforge.open_dataset("s3://opforge/darcy/shard-*.h5").read("u"), local.read("u"))
    errors = [
        opforge.train({"data": {"uri": d.uri}}, *TINY, "name=stored", "train.epochs=2").metrics["test_rel_l2"]
        for d in (remote, local)
    ]
    assert errors[0] == errors[1]


@pytest.mark.parametrize("uri", ["s3://opforge/absent.h5", "s3://absent/a.h5", "nonsense://a.h5"])
def test_a_wrong_url_is_named(s3_proxy, uri):
    with pytest.raises(opforge.InputError, match=uri):
        opforge.open_dataset(uri)


@pytest.mark.parametrize("uri", ["s3://opforge/a.h5", "s3://opforge/folder"])
@pytest.mark.parametrize("wrong", ["AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"])
def test_a_wrong_key_or_a_dead_endpoint_is_named(s3_proxy, uri, wrong):
    if wrong == "AWS_SECRET_ACCESS_KEY":
        servers.program("weed")  # moto checks no key
    env = os.environ | {wrong: f"http://127.0.0.1:{free_port()}"}
    done = subprocess.run([*OPFORGE, "inspect", uri], env=env, text=True, capture_output=True, timeout=100)
    assert (done.returncode, done.stderr.startswith(f"Error: {uri} cannot be reached")) == (2, True), done.stderr
