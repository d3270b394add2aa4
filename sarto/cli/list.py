"""`sarto list`."""

import typer

commands = typer.Typer()
_FIRST = ("algorithm", "aggregator", "data", "model")


@commands.command("list")
def list_choices() -> None:
    """List the algorithms, aggregators, data sets, models and other choices."""
    from sarto_core.config.auto import ABOUT, AUTO
    from sarto_core.config.groups import choices, group_names, read_choice

    groups = dict.fromkeys([*_FIRST, *group_names()])
    lines = {
        group: {f"{group}={name}": read_choice(group, name)["about"] for name in choices(group)}
        for group in groups
    }
    lines["algorithm"] = {f"algorithm={AUTO}": ABOUT} | lines["algorithm"]
    width = max(len(choice) for block in lines.values() for choice in block)
    blocks = [
        "\n".join(f"{choice:{width}}  {about}" for choice, about in block.items())
        for block in lines.values()
    ]
    print("\n\n".join(blocks))
