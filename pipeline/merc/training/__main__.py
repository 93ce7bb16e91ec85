"""Run `merc train` on a machine that has copied features, without PyAV, Prefect or DVC."""

import argparse
from pathlib import Path

from merc.api.training import train
from merc.config.resolved import load_params
from merc.config.scopes import validate_overrides_in_scope
from merc.errors import handle_command_errors


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m merc.training", description=__doc__)
    parser.add_argument("features", type=Path, help="an extract directory")
    parser.add_argument("--out", type=Path, required=True, help="the directory for the bundles")
    parser.add_argument(
        "--model", action="append", help="a model to train (default: the models in params.yaml)"
    )
    parser.add_argument("--seeds", type=int, help="the number of seeds (default: train.seeds)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting"
    )
    return parser


def main() -> None:
    args = build_parser().parse_args()
    with handle_command_errors():
        params = load_params(args.set)
        validate_overrides_in_scope(params, "train", args.model or params.selection.models)
        train(args.features, args.out, models=args.model, seeds=args.seeds, settings=params)


if __name__ == "__main__":
    main()
