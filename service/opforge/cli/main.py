"""The `opforge` command. Each subcommand imports what it needs only when it runs, so help is instant."""

import atexit
import gc
import signal
import sys

import typer

from opforge.cli import data, models, registry, servers, training
from opforge.errors import InputError, OpforgeError, redact

app = typer.Typer(
    help="Train, track and serve neural operators for PDEs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    training.train,
    training.tune,
    training.study,
    models.evaluate,
    data.simulate,
    data.inspect,
    models.predict,
    models.export,
    servers.serve,
    servers.ui,
):
    app.command()(command)
app.add_typer(registry.app, name="models")


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stopped job cleans up as well
    # Searching the libraries' million objects for cycles takes a fifth of their import, and seconds at exit.
    gc.set_threshold(25_000)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="opforge")
    except OpforgeError as error:
        _fail(str(error), error.exit_code)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        _fail(str(error), InputError.exit_code)
    except Exception as error:
        if not type(error).__module__.startswith("mlflow"):  # by name, because importing MLflow is slow
            raise
        _fail(f"MLflow failed. Check MLFLOW_TRACKING_URI and its credentials. {error}", OpforgeError.exit_code)


def _fail(message: str, code: int) -> None:
    print(f"Error: {redact(message)}", file=sys.stderr)
    sys.exit(code)
