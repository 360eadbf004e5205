"""Run one of the stack's services, as its container's entry point."""

import argparse
import logging

from ..core.errors import RefusedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = """rollick serve redis -- [REDIS OPTIONS]
       rollick serve node [--share S] [--peers NAME] -- ray start --block ...
       rollick serve keeper [--address JOB_SERVER] [--demo] [--greeting TEXT]"""
    parser.add_argument("service", choices=["redis", "node", "keeper"])
    parser.set_defaults(words=[])
    parser.add_argument(
        "--share", metavar="S", type=float, help="of the machine's cores and memory, for a node"
    )
    parser.add_argument(
        "--peers", metavar="NAME", help="a host name with the address of each node on this machine"
    )
    parser.add_argument("--greeting", metavar="TEXT", help="the keeper prints it once it is ready")
    parser.add_argument("--address", metavar="JOB_SERVER", help="for the keeper")
    parser.add_argument("--demo", action="store_true", help="the keeper submits CartPole, once")


def run(arguments: argparse.Namespace) -> int:
    if arguments.service == "redis":
        from ..cluster.service.entry_points import run_redis

        return run_redis(arguments.words)
    if arguments.service == "node":
        from ..cluster.service.entry_points import run_node
        from ..cluster.service.machine_share import MachineShare

        if not arguments.words:
            raise RefusedError("a node needs its command, such as: -- ray start --head --block")
        if arguments.share is not None and not 0 < arguments.share <= 1:
            raise RefusedError(f"--share {arguments.share:g} should be above 0 and at most 1")
        is_shared = arguments.share or arguments.peers
        share = MachineShare(arguments.share or 1, arguments.peers) if is_shared else None
        return run_node(arguments.words, share)

    from ..cluster.service.keeper import Keeper
    from ..cluster.service.ledger import open_ledger

    if (ledger := open_ledger()) is None:
        raise RefusedError("the keeper needs the ledger's address in ROLLICK_REDIS_URL")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    Keeper(ledger, arguments.address, arguments.demo).keep(arguments.greeting)
    return 0
