"""Time to accuracy, against the recipe of neuraloperator's FNO tutorial, on the same examples.

Usage: python benchmarks/accuracy.py [burgers] [darcy] [vorticity]
"""

import time

import torch
from neuralop import H1Loss, LpLoss, Trainer
from neuralop.data.datasets.tensor_dataset import TensorDataset
from neuralop.data.transforms.data_processors import DefaultDataProcessor
from neuralop.data.transforms.normalizers import UnitGaussianNormalizer
from neuralop.models import FNO
from neuralop.training import AdamW
from torch.utils.data import DataLoader

import opforge
from opforge.metrics.errors import relative_l2
from opforge.runtime import keep_freed_memory
from problems import problem_of
from processes import scratch_home
from timing import run_parts

EPOCHS = 20
PILOT_STEPS = 100
SHARES = (0.1, 0.2, 0.4, 1)


def channels_first(examples):
    batches = list(examples.sweep())
    return [
        torch.cat([getattr(batch, side) for batch in batches]).movedim(-1, 1).contiguous()
        for side in ("inputs", "targets")
    ]


def tutorial(problem):
    """The seconds of training, and the test error."""
    (x, y), (test_x, test_y) = (channels_first(problem.parts[name]) for name in ("train", "test"))
    dims, device = x.ndim - 2, x.device
    encoders = [UnitGaussianNormalizer(dim=[0, *range(2, x.ndim)]) for _ in range(2)]
    for encoder, values in zip(encoders, (x, y), strict=True):
        encoder.fit(values)
    torch.manual_seed(0)
    model = FNO(
        n_modes=(16,) * dims,
        in_channels=x.shape[1],
        out_channels=y.shape[1],
        hidden_channels=32,
        projection_channel_ratio=2,
    ).to(device)
    optimizer = AdamW(model.parameters(), lr=8e-3, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    trainer = Trainer(model=model, n_epochs=EPOCHS, device=device, data_processor=DefaultDataProcessor(*encoders))
    loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
    started = time.perf_counter()
    trainer.train(loader, {}, optimizer, schedule, training_loss=H1Loss(d=dims), eval_losses={"l2": LpLoss(d=dims)})
    seconds = time.perf_counter() - started
    with torch.no_grad():
        predicted = encoders[1].inverse_transform(model.eval()(encoders[0].transform(test_x)))
    return seconds, float(relative_l2(predicted, test_y).mean())


def race(preset):
    """opforge gets no setting but the number of steps. It stops once it has half of the peer's error."""
    seconds, error = tutorial(problem_of(preset))
    print(f"{preset}: neuraloperator reaches {error:.3g} in {seconds:.1f} s", flush=True)
    ours = opforge.train(preset, f"train.steps={PILOT_STEPS}").metrics
    for share in SHARES:
        steps = int(0.95 * share * seconds * ours["train_steps"] / ours["train_seconds"])
        ours = opforge.train(preset, f"train.steps={steps}").metrics
        print(
            f"  opforge, {steps} steps: {ours['test_rel_l2']:.3g} in {ours['train_seconds']:.1f} s; "
            f"{ours['test_rel_l2'] / error:.2f} of the error in {ours['train_seconds'] / seconds:.2f} of the time",
            flush=True,
        )
        if ours["test_rel_l2"] <= error / 2:
            return


def burgers():
    race("burgers")


def darcy():
    race("darcy")


def vorticity():
    race("vorticity")


if __name__ == "__main__":
    keep_freed_memory()  # for both alike
    with scratch_home():
        run_parts([burgers, darcy, vorticity])
