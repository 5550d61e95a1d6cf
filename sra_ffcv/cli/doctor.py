"""`sra-ffcv doctor`"""

import argparse
import sys

from sra_ffcv.doctor import examine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with status 1 if a check fails. A note costs only speed or an optional feature."


def run(args: argparse.Namespace) -> None:
    failed = False
    for name, (verdict, found, cure) in examine():
        print(f"{verdict:<5}{name}: {found}" + f"\n     {cure}" * bool(cure), flush=True)
        failed |= verdict == "FAIL"
    sys.exit(int(failed))
