"""qpcell doctor"""

import typer

from qpcell.cli.options import Json


def doctor(json: Json = False) -> None:
    """Show versions, devices, readers and models, and how to get what is missing. Makes no network call.

    The exit status is 1 if something that every run needs is broken.
    """
    from json import dumps

    from qpcell.diagnosis import diagnose

    findings = diagnose()
    if json:
        typer.echo(dumps([finding._asdict() for finding in findings], indent=2))
    else:
        for previous, finding in zip([None, *findings], findings, strict=False):
            if previous is None or previous.section != finding.section:
                typer.echo(f"\n{finding.section}" if previous else finding.section)
            typer.echo(f"  {finding.status:8}{finding.name:34}{finding.detail}".rstrip())
    if any(finding.status == "broken" for finding in findings):
        raise typer.Exit(1)
