"""Commands that need no data."""

from goodfast.cli.app import app
from goodfast.cli.options import Json
from goodfast.cli.show import show, show_records, show_rows


@app.command()
def demo(device: str = "auto", as_json: Json = False) -> None:
    """Simulate a school, train and evaluate. Needs no data."""
    from goodfast.demo import run_demo

    results = run_demo(device)
    if as_json:
        show({"results": results}, as_json)
    else:
        show_records(results)
        print("\nNext, on your own log:  goodfast train answers.csv --out model")


@app.command()
def models(as_json: Json = False) -> None:
    """List the backbones, baselines and plug-ins."""
    from goodfast.models.registry import catalogue

    listed = catalogue()
    if as_json:
        show({"models": listed}, as_json)
    else:
        show_rows((entry["name"], entry["kind"], entry["summary"]) for entry in listed)


@app.command()
def doctor(device: str = "auto", as_json: Json = False) -> None:
    """Say which device and backend will be used, and why."""
    from goodfast.doctor import diagnose

    show(diagnose(device), as_json)
