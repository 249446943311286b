"""`rewarm devices`."""

from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import say, show, show_json, show_table


def register(app: typer.Typer) -> None:
    app.command()(devices)


def devices(
    check: Annotated[bool, typer.Option("--check", help="Run each device's numeric self-test again.")] = False,
    tune: Annotated[Path | None, typer.Option(help="Find and cache the best tile sizes for this model.")] = None,
    train: Annotated[bool, typer.Option("--train", help="Tune its training step, not its prediction.")] = False,
    device: Annotated[str, typer.Option(help="The device to tune or to report on.")] = "auto",
    report: Annotated[
        bool, typer.Option("--report", help="Try a device out, and write a file for a bug report.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The file that --report writes.")] = Path("rewarm-device-report.json"),
    json: options.Json = False,
) -> None:
    """List the devices, and explain any kind that is missing."""
    if report:
        _report(device, out, json)
    elif tune:
        _tune(tune, train, device, json)
    else:
        _list(check, json)


def _report(device: str, out: Path, json: bool) -> None:
    from rewarm.cli.device_report import write_report
    from rewarm.files.outputs import require_replaceable

    require_replaceable(out, suffixes=(".json",))
    report = write_report(device, out)
    checks = report["checks"]
    if json:
        show_json(report)
    else:
        rows = [(name, each["result"], each.get("error", each.get("placement", ""))) for name, each in checks.items()]
        show_table(("check", "result", ""), rows)
    say(f"Wrote {out}. It holds the figures behind each result; attach it to a bug report.")
    raise typer.Exit(int(any(each["result"] == "failed" for each in checks.values())))


def _tune(definition: Path, train: bool, device: str, json: bool) -> None:
    from rewarm.api.model import load
    from rewarm.api.tuning import tune
    from rewarm.model.weights import listed

    found = tune(load(definition), train, device, say)
    if json:
        return show_json([each._asdict() for each in found])
    rows = [
        (listed(each.layers, 3), each.kind, f"{1e3 * each.before:.3g}", f"{1e3 * each.after:.3g}") for each in found
    ]
    return show_table(("layers", "kind", "default (ms)", "tuned (ms)"), rows)


def _list(check: bool, json: bool) -> None:
    from rewarm.engines.choice import Preference, all_devices, choose, missing_devices
    from rewarm.report.units import size_text

    if check:
        say("Checking each device ...")
    found, missing = all_devices(check), missing_devices()
    automatic = choose("auto", None, Preference(False)).placement.device
    if json:
        show_json({"devices": found, "missing": missing, "auto": automatic})
    else:
        good = "passed" if check else ""
        rows = [
            (
                each.name,
                each.kind,
                each.description,
                size_text(each.memory),
                ", ".join(each.engines),
                each.problem or good,
            )
            for each in found
        ]
        show_table(("device", "kind", "description", "memory", "engines", "check" if check else ""), rows)
        show("\n".join(["", *(f"{kind}: {why}" for kind, why in missing.items()), f"auto takes {automatic}"]))
    if check and any(each.problem for each in found):
        raise typer.Exit(1)
