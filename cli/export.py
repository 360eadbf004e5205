"""Write a run's policy as an ONNX model or a torch.export program."""

import argparse

from .arguments import add_policy_arguments, check_target_file, output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_arguments(parser)
    parser.add_argument("--to", metavar="FILE.onnx|FILE.pt2", type=output_path, required=True)


def run(arguments: argparse.Namespace) -> int:
    from ..core.storage.run_folder import RunFolder

    check_target_file(arguments.to, ".onnx", ".pt2")
    folder = RunFolder.open(arguments.run)
    from ..analysis.export import export

    checked = export(folder, "last" if arguments.last else "best", arguments.to)
    print(f"Wrote {arguments.to}. It agrees with the policy on {checked:,} observations.")
    return 0
