"""Run one of the stack's services, as its container's entry point."""

import argparse
import logging

from ..core.errors import RefusedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = """rollick serve redis -- [REDIS OPTIONS]
       rollick serve node [--share S] -- ray start --block ...
       rollick serve keeper [--address JOB_SERVER] [--demo]"""
    parser.add_argument("service", choices=["redis", "node", "keeper"])
    parser.set_defaults(words=[])
    parser.add_argument(
        "--share", metavar="S", type=float, help="of the machine's cores and memory, for a node"
    )
    parser.add_argument("--address", metavar="JOB_SERVER", help="for the keeper")
    parser.add_argument("--demo", action="store_true", help="the keeper submits CartPole, once")


def run(arguments: argparse.Namespace) -> int:
    if arguments.service == "redis":
        from ..cluster.service.entry_points import run_redis

        return run_redis(arguments.words)
    if arguments.service == "node":
        from ..cluster.service.entry_points import run_node

        if not arguments.words:
            raise RefusedError("a node needs its command, such as: -- ray start --head --block")
        if arguments.share is not None and not 0 < arguments.share <= 1:
            raise RefusedError(f"--share {arguments.share:g} should be above 0 and at most 1")
        return run_node(arguments.words, arguments.share)

    from ..cluster.service.keeper import Keeper
    from ..cluster.service.ledger import open_ledger

    if (ledger := open_ledger()) is None:
        raise RefusedError("the keeper needs the ledger's address in ROLLICK_REDIS_URL")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    Keeper(ledger, arguments.address, arguments.demo).keep()
    return 0
