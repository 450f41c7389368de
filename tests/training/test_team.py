import os
import sys

import torch
import torch.distributed as dist

from opforge.training.feed import Feed
from opforge.training.objective import Objective
from opforge.training.team import Team
from processes import Job
from support import problem_for, waves

# 33 windows in batches of 16, so the last batch leaves one of the two workers without a row.
SETTINGS = (
    "data.history=2",
    "data.split.train=11",
    "train.unroll=2",
    "lr2={weight: 1, bands: true}",
    "train.input_noise=0.1",
    "multiphysics.batch_size=5",
)


def gradients(path, team):
    problem = problem_for(path, f"multiphysics.data={path}", "multiphysics.ratio=1", *SETTINGS)
    torch.manual_seed(0)
    objective, found = Objective(problem, team), []
    for portions in Feed(problem, team).epoch(0, 0, True):
        objective.zero_grad()
        terms = objective(portions, True)
        objective.total(terms).backward()
        losses = torch.stack(list(terms.values())).detach()
        team.sum_gradients(objective.parameters(), losses)
        found.append([portions[0].share.total, losses, *(p.grad.clone() for p in objective.parameters())])
    return found


def test_two_workers_have_the_gradients_of_one_uneven_batches_included(tmp_path):
    path, env = (
        waves(tmp_path / "a.nc", frames=6),
        {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    with (
        Job([sys.executable, __file__, path, 0], env) as first,
        Job([sys.executable, __file__, path, 1], env) as second,
    ):
        assert (first.process.wait(), second.process.wait()) == (0, 0)
    alone = gradients(path, Team())
    assert [step[0] for step in alone] == [16, 16, 1]
    for rank in range(2):
        torch.testing.assert_close(torch.load(f"{path}.{rank}"), alone, atol=1e-5, rtol=1e-3)


if __name__ == "__main__":
    _, path, rank = sys.argv
    dist.init_process_group("gloo", f"file://{path}.meeting", rank=int(rank), world_size=2)
    torch.save(gradients(path, Team(int(rank), 2)), f"{path}.{rank}")
