"""Commands that train."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from opforge.cli.output import JsonFlag, ReportOption, emit, headline, table, working
from opforge.errors import OpforgeError

ConfigArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG] [KEY=VALUE]...", help="A YAML file or a preset's name, then overrides."),
]
DataOption = Annotated[str | None, typer.Option(metavar="URI", help="The data, in place of the config's.")]
TestOption = Annotated[str | None, typer.Option(metavar="URI", help="Test data; by default a part of the data.")]
NameOption = Annotated[str | None, typer.Option(help="The name of the registered model.")]
ResumeOption = Annotated[str | None, typer.Option(metavar="RUN_ID", help="Continue a stopped run, with its config.")]


def train(
    arguments: ConfigArguments = None,
    data: DataOption = None,
    test: TestOption = None,
    name: NameOption = None,
    resume: ResumeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train an operator, evaluate it and register it."""
    with working():
        settings = _settings(arguments or [], data, test, name)
        from opforge.workflows.train import train

        result = train(settings, resume=resume)
    emit(as_json, asdict(result), table(_rows(result)))


def tune(
    arguments: ConfigArguments = None,
    data: DataOption = None,
    test: TestOption = None,
    name: NameOption = None,
    resume: ResumeOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search config keys, and register the best model."""
    with working():
        settings = _settings(arguments or [], data, test, name)
        from opforge.workflows.tune import tune

        result = tune(settings, resume=resume)
    emit(as_json, asdict(result), table([*result.best.items(), ("best config", result.config), *_rows(result)]))


def study(
    arguments: ConfigArguments = None,
    data: DataOption = None,
    test: TestOption = None,
    name: Annotated[str | None, typer.Option(help="The name of the MLflow experiment.")] = None,
    resume: ResumeOption = None,
    out: ReportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find out whether a method helps, over paired seeds."""
    with working():
        settings = _settings(arguments or [], data, test, name)
        from opforge.workflows.study import study

        result = study(settings, resume=resume, out=out)
    emit(
        as_json,
        asdict(result),
        [result.legend, *result.verdicts, *table([("report", result.report), ("run", result.run_id)])],
    )
    if result.failures:
        raise OpforgeError("\n".join([*result.failures, f"`opforge study --resume {result.run_id}` repeats these."]))


def _rows(result: Any) -> list[tuple[str, Any]]:
    return [("model", result.model_uri), *headline(result.metrics), ("report", result.report), ("run", result.run_id)]


def _settings(arguments: list[str], data: str | None, test: str | None, name: str | None) -> dict[str, Any]:
    from opforge.workflows.settings import load_settings, set_key, split_arguments

    settings = load_settings(*split_arguments(arguments))
    if data is not None:
        set_key(settings, "data.simulate", None)
    for key, value in {"data.uri": data, "data.test": test, "name": name}.items():
        if value is not None:
            set_key(settings, key, value)
    return settings
