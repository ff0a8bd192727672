"""Prints a completion script for a shell. For bash, put this in ~/.bashrc: eval "$(opblame completion bash)"."""

import argparse

_PATHS = {"BAD", "DIR", "EXE", "FILE", "GOOD", "LOG", "MODEL", "PATH", "REPRO_DIR"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"))


def run(arguments: argparse.Namespace) -> int:
    import shtab

    from opblame.cli.main import build_parser

    parser = build_parser()
    _mark_paths(parser, shtab.FILE)
    print(shtab.complete(parser, arguments.shell))
    return 0


def _mark_paths(parser: argparse.ArgumentParser, completer: object) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb in action.choices.values():
                _mark_paths(verb, completer)
        elif action.metavar in _PATHS:
            vars(action)["complete"] = completer
