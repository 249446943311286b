"""`rewarm devices`."""

from typing import Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import say, show, show_json, show_table


def register(app: typer.Typer) -> None:
    app.command()(devices)


def devices(
    check: Annotated[bool, typer.Option("--check", help="Run each device's numeric self-test again.")] = False,
    json: options.Json = False,
) -> None:
    """List the devices, and explain any kind that is missing."""
    from rewarm.engines import devices as machine
    from rewarm.engines.choice import Preference, choose
    from rewarm.engines.self_check import checked
    from rewarm.report.units import size_text

    found = machine.all_devices()
    if check:
        say(f"Checking {', '.join(each.name for each in found)} ...")
        found = [checked(each) for each in found]
    kinds = {each.name.partition(":")[0] for each in found}
    missing = {
        kind: why() for kind, why in (("cuda", machine.why_no_cuda), ("mps", machine.why_no_mps)) if kind not in kinds
    }
    if hints := machine.why_no_opencl():
        missing["opencl"] = " ".join(hints)
    automatic = choose("auto", None, Preference("torch", "")).placement.device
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
