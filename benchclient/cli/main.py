"""The `benchclient` command: finds the subcommand and turns errors into exit codes."""

try:
    import contextlib
    import gc
    import os
    import pkgutil
    import signal
    import sys
    import threading
    from typing import Any

    import click
    from click.shell_completion import CompletionItem

    from benchclient import __version__
    from benchclient.base.language import set_language, tr
    from benchclient.base.text import printable
    from benchclient.cli.loading import loading
    from benchclient.cli.streams import open_streams
    from benchclient.console.flags import (
        GENERAL,
        is_mindie_flag,
        mistake_before_command,
        typed_language,
        unpassed_lang_flag,
        write_flags,
    )
    from benchclient.console.help import Translated, usage_error, worded
    from benchclient.errors import BadInput, BenchError, Interrupted
    from benchclient.options.lang import asked_language
except KeyboardInterrupt:  # `main` is not there yet to catch it
    raise SystemExit(130) from None

# Each one's line in --help. A command is loaded only when used, so --help is quick.
COMMANDS = {
    "demo": "Benchmark the built-in simulator with the bundled sample.",
    "run": "Benchmark a server.",
    "report": "Rebuild and show a run's report from its records.",
    "compare": "Compare runs, and exit 1 on a regression.",
    "versus": "Run the same load on several live servers, then compare.",
    "sweep": "Run a list of loads, or find the highest that meets an SLO.",
    "trend": "Show a folder of runs over time, and where a metric shifted.",
    "generate": "Fill a file's rows with the model's answers.",
    "prompts": "Print the prompts that `run` would send.",
    "fetch": "Download a public data set into datasets/.",
    "simulate": "Start a stand-in server with known delays and faults.",
    "completion": "Print the completion script for bash, zsh or fish.",
}
# The others are in cli.commands, under their own names.
_IN_FEATURES = {
    "compare": "features.compare.command:compare_command",
    "versus": "features.compare.command:versus_command",
    "sweep": "features.sweep.command:command",
    "trend": "features.compare.command:trend_command",
    "generate": "features.generate.command:command",
}


class _LazyGroup(Translated, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        place = _IN_FEATURES.get(cmd_name, f"cli.commands:{cmd_name}")
        with loading():
            command: click.Command = pkgutil.resolve_name(f"benchclient.{place}")
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = [*COMMANDS, *(name for one in self.get_params(ctx) for name in one.opts)]
        if args and args[0] not in known and not ctx.resilient_parsing:
            ctx.fail(mistake_before_command(args[0], COMMANDS))
        if args[:1] == ["--lang"] and not ctx.resilient_parsing:  # one with a value has been moved
            ctx.fail(tr("{flag} needs a value: {flag} {value}", flag="--lang", value="LANG"))
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if incomplete.startswith("-"):
            return super().shell_complete(ctx, incomplete)
        names = (name for name in COMMANDS if name.startswith(incomplete))
        return [CompletionItem(name, help=worded(COMMANDS[name])) for name in names]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_flags(ctx, formatter, GENERAL, self.get_params(ctx))
        with formatter.section("Commands"):
            formatter.write_dl([(name, worded(line)) for name, line in COMMANDS.items()])


@click.group(
    cls=_LazyGroup,
    params=[unpassed_lang_flag()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="benchclient")
def cli() -> None:
    """Measure an LLM server's first-token time, decode speed and throughput.

    \b
      benchclient demo
      benchclient run --url http://SERVER:8000 --dataset path/to/cmmlu --requests 500

    \b
    With no command, it takes MindIE Benchmark's flags:
      benchclient --DatasetPath PATH --help

    Paste a line of vllm bench serve or evalscope perf after `benchclient` to get the equivalent
    command.

    \b
    Exit codes: 0 fine, 1 a gate was missed, 2 bad input, 3 server never ready,
    4 benchclient itself failed, 130 interrupted.
    """


def main() -> None:
    open_streams()
    code = _exit_code(sys.argv[1:])
    gc.freeze()  # or Python would search everything for garbage, several times, before it exits
    sys.exit(code)


def _is_completing() -> bool:
    """A shell is asking, about the line in COMP_WORDS."""
    return "_BENCHCLIENT_COMPLETE" in os.environ


def _run(arguments: list[str]) -> Any:
    if _is_completing():
        arguments = os.environ.get("COMP_WORDS", "").split()[1:]
    elif typed_language(arguments) is None:
        asked_language()  # refuses a wrong variable. A wrong flag is refused with the others.
    with contextlib.suppress(BadInput):
        set_language(asked_language(typed_language(arguments)))
    ordered = _command_first(arguments)
    try:
        return _command_for(ordered).main(ordered, "benchclient", standalone_mode=False)
    except click.UsageError:  # only now, so that no line of ours is taken for another tool's
        from benchclient.features.other_commands.answer import answer_to

        if not (answer := answer_to(arguments)):
            raise
        click.echo(printable(answer), err=True)
        return BadInput.exit_code


def _command_first(arguments: list[str]) -> list[str]:
    """Of all flags, only --lang may stand before the command."""
    if typed_language(arguments[:1]) is not None:
        lang, rest = arguments[:1], _command_first(arguments[1:])
    elif arguments[:1] == ["--lang"] and typed_language(arguments[:2]) is not None:
        lang, rest = arguments[:2], _command_first(arguments[2:])
    else:
        return arguments
    if rest and rest[0] in COMMANDS:
        return [rest[0], *lang, *rest[1:]]
    if any(map(is_mindie_flag, rest)):
        return arguments
    if not _is_completing():
        asked_language(typed_language(lang))  # no parser will see it
    return rest


def _command_for(arguments: list[str]) -> click.Command:
    if any(map(is_mindie_flag, arguments)) and arguments[0] not in COMMANDS:
        from benchclient.features.mindie.flags import with_run_flags

        return with_run_flags()
    return cli


def _invoke(arguments: list[str]) -> int:
    signals: list[int] = []

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    def on_unraisable(lost: "sys.UnraisableHookArgs") -> None:
        """A finalizer swallows an interrupt, so that is sent again once it has returned."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            again = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM))
            again.daemon = True
            again.start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = on_unraisable
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        code = _run(arguments)
    except Exception:
        if signals:  # a library that was loading makes an ImportError or a RuntimeError of it
            raise KeyboardInterrupt from None
        raise
    sys.stdout.flush()
    return int(code or 0)


def _exit_code(arguments: list[str]) -> int:
    try:
        return _invoke(arguments)
    except click.UsageError as error:
        click.echo(printable(usage_error(error).expandtabs(2)), err=True)
        return error.exit_code
    except BenchError as error:
        _show_error(error)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        click.echo(tr("Interrupted."), err=True)
        return Interrupted.exit_code
    except OSError as error:
        # Otherwise Python fails again at exit, flushing what is left.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _show_error(error)
        return BenchError.exit_code
    except Exception:
        # Python's own exit code for this is 1, which scripts would read as a missed gate.
        sys.excepthook(*sys.exc_info())
        _show_error(tr("this is a fault in benchclient. Please report it."))
        return BenchError.exit_code


def _show_error(message: object) -> None:
    click.echo(tr("Error: {message}", message=printable(str(message))), err=True)
