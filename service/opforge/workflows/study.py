"""A study: arms × paired seeds × an optional sweep, as a parent run in MLflow with a child for each run."""

import contextlib
import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from opforge.cluster.tasks import train_side_by_side
from opforge.console import ShowProgress, progress, say
from opforge.errors import InputError, OpforgeError, redact
from opforge.evaluation.study import Cell, Outcome, Results, label
from opforge.evaluation.study_report import render_study, runs_table
from opforge.models.operator import Operator
from opforge.registry.runs import CONFIG_FILE, Run, patiently, start_run
from opforge.storage import Uri, remove_folder, storage_uri, write_atomically
from opforge.training.problem import prepare
from opforge.workflows.arms import StudyConfig, StudyRunConfig
from opforge.workflows.config import RunConfig
from opforge.workflows.publish import REPORT_FILE, check_report_name, check_same_data, origin
from opforge.workflows.settings import Source
from opforge.workflows.sources import materialise_together, with_held_out_counts
from opforge.workflows.starting import FREE_ON_RESUME, settle
from opforge.workflows.study_run import Finished, StudyRun, perform
from opforge.workflows.suites import prepare_suites
from opforge.workflows.train import repeatable

_OUTCOME_FILE = "outcome.json"


@dataclass(frozen=True)
class StudyResult:
    run_id: str
    legend: str
    verdicts: list[str]
    failures: list[str]
    comparisons: list[dict[str, Any]]
    """For each swept value, metric, arm and control."""
    report: str
    table: str


@dataclass(frozen=True)
class _Arm:
    """At one swept value."""

    config: RunConfig
    logged: dict[str, Any]
    origin: dict[str, str]

    def key(self, seed: int) -> str:
        """Arms that come to the same config share their runs."""
        return f"{_digest(self.config.model_dump(mode='json', exclude={*FREE_ON_RESUME}))}-{seed}"


def study(config: Source = None, *overrides: str, resume: str | None = None, out: Uri | None = None) -> StudyResult:
    """As `train`, with an optional `study` section. Resuming repeats only the runs that have not succeeded."""
    check_report_name(out)
    asked, initial, parent = settle("study", StudyRunConfig, config, overrides, resume)
    base = with_held_out_counts(asked.without("study"))
    design = asked.study.settled(base)
    arms = _prepared(design, base, initial)
    data = {"data_fingerprint": _digest([arm.origin for arm in arms.values()])}
    if parent is None:
        parent = start_run(base.model_name, data | {"kind": "study"}, "study")
        parent.log_tags({"checkpoints": storage_uri("studies", parent.id)})
        parent.log_config(asked.replace(study=design).as_asked())
    check_same_data(parent, data)
    say(f"Study {parent.id}. If it is stopped, continue it with `opforge study --resume {parent.id}`.")

    seeds = range(base.seed, base.seed + design.seeds)
    keys = {Cell(*place, seed): arm.key(seed) for seed in seeds for place, arm in arms.items()}
    with parent.running(), progress(f"Studying {base.name}") as show:
        outcomes = _run_missing(parent, design, base, arms, keys, initial, show)
        headline = f"{design.score_on}_{design.error}"
        results = Results({cell: outcomes[key] for cell, key in keys.items()}, design.controls, design.swept, headline)
        report = render_study(f"Study of {base.name}", results, design.described()).encode()
        parent.log_files({REPORT_FILE: report, "runs.csv": runs_table(results).encode()})
        parent.log_tags({"mlflow.note.content": "\n\n".join(results.failures()[:3] + results.verdicts())[:5000]})
    if results.failures():
        parent.client.set_terminated(parent.id, "FAILED")
    else:
        remove_folder(parent.tags["checkpoints"])
    if out is not None:
        write_atomically(out, report)
    rows = [
        {key: v for key, v in vars(each).items() if key != "difference"} | vars(each.difference)
        for each in results.comparisons
    ]
    where = str(out or parent.artifact(REPORT_FILE))
    return StudyResult(
        parent.id, results.legend, results.verdicts(), results.failures(), rows, where, parent.artifact("runs.csv")
    )


def _prepared(design: StudyConfig, base: RunConfig, initial: Operator | None) -> dict[tuple[str, str], _Arm]:
    """Every arm is checked, and all data is made, before the first run starts."""
    asked, problems, arms = design.configs(base), {}, {}
    configs = dict(zip(asked, materialise_together(list(asked.values()), base.cluster), strict=True))
    for place, config in configs.items():
        try:
            problems[place] = prepare(config, torch.device("cpu"), initial)
            if place[1] == design.controls[0]:  # the arms share their held-out data
                prepare_suites(problems[place].parts[design.score_on], design.evaluate, base.cluster)
        except InputError as error:
            raise design.blame(*place, error) from None
    for (value, arm), problem in problems.items():
        config, logged = configs[value, arm], repeatable(problem, asked[value, arm])
        control = problems[value, design.controls[0]]
        scale = control.load / problem.load if design.equal_compute else 1
        # With fewer examples, as many epochs would be fewer steps.
        if (scale != 1 or len(problem.parts["train"]) != len(control.parts["train"])) and not design.sets_length(arm):
            steps = math.ceil(scale * control.epochs * control.steps_per_epoch)
            # Fewer epochs, since the steps of shorter ones would each be rounded up.
            epochs = math.ceil(steps / control.steps_per_epoch)
            length = {"epochs": epochs, "steps": steps}
            config, logged["train"] = config.replace(train=config.train.replace(**length)), logged["train"] | length
        arms[value, arm] = _Arm(config, logged, origin(problem))
    return arms


def _run_missing(
    parent: Run,
    design: StudyConfig,
    base: RunConfig,
    arms: dict[tuple[str, str], _Arm],
    keys: dict[Cell, str],
    initial: Operator | None,
    show: ShowProgress,
) -> dict[str, Outcome]:
    """The outcomes by key. A run that is repeated keeps its place in MLflow."""
    folder, children = parent.tags["checkpoints"], {child.tags["key"]: child for child in parent.children()}
    stored = {key: child.read_file(_OUTCOME_FILE) for key, child in children.items()}
    outcomes = {key: Outcome(**json.loads(content)) for key, content in stored.items() if content}
    missing = dict[str, Cell]()
    for cell, key in keys.items():
        if key not in outcomes:
            missing.setdefault(key, cell)

    def starting() -> Iterator[StudyRun]:
        for key, cell in missing.items():
            arm = arms[cell.value, cell.arm]
            if key not in children:
                tags = {"kind": "study run", "mlflow.parentRunId": parent.id, "key": key, "arm": cell.arm}
                children[key] = patiently(start_run)(base.model_name, arm.origin | tags, label(cell)[:200])
            if patiently(children[key].read_file)(CONFIG_FILE) is None:
                patiently(children[key].log_config)(arm.logged | {"seed": cell.seed})
            patiently(parent.client.update_run)(children[key].id, "RUNNING")
            yield StudyRun(cell, arm.config.replace(seed=cell.seed), f"{folder}/{key}", cell.seed == base.seed)

    if not missing:
        return outcomes
    total, work = len(outcomes) + len(missing), partial(perform, design, initial)
    ended = train_side_by_side(work, starting(), len(missing), base.cluster, design.concurrent)
    with contextlib.closing(ended):
        for run, result in ended:
            key = keys[run.cell]
            outcomes[key] = _record(children[key], result)
            show(len(outcomes) / total, f"{len(outcomes)} of {total} runs")
    return outcomes


@patiently
def _record(child: Run, result: Finished | BaseException) -> Outcome:
    if isinstance(result, BaseException):
        error = redact(str(result) if isinstance(result, OpforgeError) else repr(result))[:1000]
        child.log_tags({"error": error})
        child.client.set_terminated(child.id, "FAILED")
        return Outcome(error=error, run_id=child.id)
    outcome = dataclasses.replace(result.outcome, run_id=child.id)
    child.complete_curves(result.curves, "val_rel_l2")
    child.log_metrics(outcome.metrics)
    child.log_files(result.files)
    child.client.set_terminated(child.id)
    child.log_files({_OUTCOME_FILE: json.dumps(vars(outcome)).encode()})  # last, since it marks the run as done
    return outcome


def _digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
