"""The command line. It imports nothing heavy until a command runs, so that --help is instant."""

from streampca.cli.commands import cli
from streampca.cli.process import run_process


def main() -> None:
    run_process(cli)
