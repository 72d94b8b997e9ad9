"""Rerun the experiments: `python -m esnfed_simulations.experiments [NAME...] --out DIR`."""

import argparse
import pkgutil
from pathlib import Path

import polars as pl

from esnfed_simulations.experiments.output import markdown, plot

EXPERIMENTS = {
    "size": "reservoirs:size",
    "radius": "reservoirs:radius",
    "kind": "reservoirs:kind",
    "tuning": "reservoirs:tuning",
    "sites": "federating:sites",
    "fedavg": "federating:fedavg",
    "alignment": "alignment:alignment",
    "credit": "real_data:credit",
    "splits": "real_data:credit_splits",
    "vowels": "real_data:vowels",
    "next-day": "real_data:next_day",
    "volatility": "real_data:volatility",
    "rossler": "rossler:rossler",
    "privacy": "privacy:privacy_curve",
    "prompts": "prompts:prompt_accuracy",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write each experiment's table and plot.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(EXPERIMENTS)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("out/experiments"), metavar="DIR")
    arguments = parser.parse_args()
    for name in set(arguments.names) - EXPERIMENTS.keys():
        parser.error(f"there is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or EXPERIMENTS:
        try:
            table: pl.DataFrame = pkgutil.resolve_name(f"{__package__}.{EXPERIMENTS[name]}")()
        except ModuleNotFoundError as error:
            parser.exit(1, f"{name} needs {error.name}. Install esnfed-flower[experiments].\n")
        table.write_csv(arguments.out / f"{name}.csv")
        plot(table, name).savefig(arguments.out / f"{name}.png", dpi=120)
        print(f"## {name}\n\n{markdown(table)}\n", flush=True)


main()
