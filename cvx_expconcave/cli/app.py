"""The commands and their options. Whatever is slow to import waits until a command runs."""

from pathlib import Path
from typing import Annotated

import typer

from cvx_expconcave import __version__
from cvx_expconcave.cli.failures import VIOLATED, OneLineErrors
from cvx_expconcave.cli.files import check_destinations
from cvx_expconcave.cli.grouping import grouped, option
from cvx_expconcave.cli.options import (
    Design,
    Fitting,
    Limits,
    Model,
    Output,
    Quotes,
    Reading,
    Selection,
    Source,
    Trading,
)

app = typer.Typer(
    cls=OneLineErrors,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Table = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV or Parquet file, a folder of Parquet files, breast-cancer or diabetes.",
    ),
]


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Certified fits, exact leave-one-out, audits and back-tests for exp-concave losses.

    Exit codes: 0 success, 1 a violated audit, 2 bad input, 3 no certified result.
    """
    if version or context.invoked_subcommand is None:
        typer.echo(f"cvx-expconcave {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def demo(json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False) -> None:
    """Fit, leave out each row and audit a logistic model of breast-cancer data."""
    typer.echo("Fitting, leaving out each row and auditing. A first run also compiles the kernels.", err=True)
    from cvx_expconcave.cli.commands.demo import run

    raise typer.Exit(0 if run(json) else VIOLATED)


@app.command()
@grouped
def fit(
    data: Table,
    model: Model,
    fitting: Fitting,
    selection: Selection,
    limits: Limits,
    reading: Reading,
    output: Output,
    leave_one_out: Annotated[
        bool,
        option(
            "Output",
            "--leave-one-out --loo",
            None,
            "Refit without each row; report the risk and the most influential rows.",
        ),
    ] = False,
    folds_out: Annotated[
        Path | None, option("Output", "--folds-out", "FILE", "Write each row's leave-one-out figures as CSV.")
    ] = None,
) -> None:
    """Fit a linear model under limits, with a bound on its error."""
    further = (None, folds_out) if fitting.in_pieces(data) else (folds_out, None)
    check_destinations(output, [data, limits.file], *further)
    from cvx_expconcave.cli.commands.fit import run

    run(Source(data, model, selection, limits, reading), fitting, output, leave_one_out, folds_out)


@app.command()
@grouped
def audit(
    data: Table,
    model: Model,
    fitting: Fitting,
    selection: Selection,
    limits: Limits,
    reading: Reading,
    output: Output,
    constants: Annotated[
        str,
        option(
            "Audit",
            "--constants",
            "OVER",
            "Take the constants over the domain, or the observed folds: auto, domain or observed.",
        ),
    ] = "auto",
    form: Annotated[
        str, option("Audit", "--form", "FORM", "corrected, or printed for the statements as published.")
    ] = "corrected",
) -> None:
    """Fit, and check the stability inequalities on every leave-one-out fold."""
    check_destinations(output, [data, limits.file])
    from cvx_expconcave.cli.commands.audit import run

    ok = run(Source(data, model, selection, limits, reading), fitting, output, constants, form)
    raise typer.Exit(0 if ok else VIOLATED)


@app.command()
@grouped
def backtest(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A CSV, TSV or Parquet file with a row a date and a column an asset; "
            "or synthetic, nyse-o, nyse-n, tse, sp500, msci or djia.",
        ),
    ] = "synthetic",
    *,
    quotes: Quotes,
    trading: Trading,
    selection: Selection,
    limits: Limits,
    reading: Reading,
    output: Output,
    wealth_out: Annotated[
        Path | None, option("Output", "--wealth-out", "FILE", "Write the wealth after each period as CSV.")
    ] = None,
) -> None:
    """Compare portfolio strategies under the same limits and costs."""
    check_destinations(output, [data, limits.file], wealth_out)
    from cvx_expconcave.cli.commands.backtest import run

    run(data, quotes, trading, selection, limits, reading, output, wealth_out)


@app.command()
@grouped
def rates(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            show_default=False,
            help="A table whose rows are the population, as for fit; "
            "or a family: logistic (the default), squared, squared-hinge, portfolio or hard-squared.",
        ),
    ] = "",
    *,
    design: Design,
    model: Model,
    selection: Selection,
    limits: Limits,
    reading: Reading,
    output: Output,
) -> None:
    """Measure how the excess risk falls with n and grows with d, beside its bounds."""
    check_destinations(output, [data, limits.file])
    from cvx_expconcave.cli.commands.rates import run

    run(Source(data, model, selection, limits, reading), design, output)
