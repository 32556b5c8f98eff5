"""Look at, time or write a pipeline that a script defines."""

import argparse
import json
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from itertools import chain
from typing import Any

from raypipe.cli import doctor, script
from raypipe.errors import IteratorError, RaypipeError
from raypipe.pipeline import Pipeline

Result = tuple[str, dict[str, Any]]
"""For people, and for --json."""

_EPILOG = """The function's arguments and Pipeline's follow as options, such as --root photos --batch-size 64. Put `--`
before them if one shares a name with the command's own, and `-- --help` to list them.

exit status: 0 done, 1 failed or a problem found, 2 wrong usage, 130 interrupted"""


def _explain(pipe: Pipeline, options: argparse.Namespace) -> Result:
    plan = pipe.explain(path=options.picture)
    return plan, {"plan": plan.splitlines()}


def _preview(pipe: Pipeline, options: argparse.Namespace) -> Result:
    pipe.preview(options.picture, count=options.count)
    return f"One batch is in {options.picture}", {"picture": options.picture}


def _bench(pipe: Pipeline, options: argparse.Namespace) -> Result:
    began, sizes = time.perf_counter(), _batch_sizes(pipe)
    next(sizes, None)
    first, samples = time.perf_counter(), 0
    for size in sizes:
        samples += size
        if time.perf_counter() > first + options.seconds:
            break
    rate, stats = samples / (time.perf_counter() - first), pipe.stats()
    if options.trace:
        pipe.trace(options.trace)
    summary = f"{rate:,.0f} samples a second, after a first batch in {first - began:.1f} s\n{stats}"
    return summary, {"samples_per_second": rate, "first_batch_seconds": first - began, **asdict(stats)}


def _batch_sizes(pipe: Pipeline) -> Iterator[int]:
    try:
        for step in chain.from_iterable(pipe.iterator().epochs()):
            yield max(map(len, step.values() if isinstance(step, dict) else step), default=pipe.batch_size)
    except IteratorError:  # a source that can be read only once has ended
        return


def _write(pipe: Pipeline, options: argparse.Namespace) -> Result:
    write = pipe.write_parquet if options.format == "parquet" else pipe.write_webdataset
    written = write(options.output, overwrite=options.overwrite, progress=sys.stderr.isatty())
    summary = f"{written.rows:,} rows in {len(written.files):,} file(s), and {len(written.bad_samples):,} bad sample(s)"
    bad = [{"name": bad.name, "reason": bad.reason} for bad in written.bad_samples]
    return summary, {"rows": written.rows, "files": written.files, "bad_samples": bad}


def _doctor() -> Result:
    findings = list(doctor.examine())
    lines = [f"{one.name:15}{one.found}" + f"\n{'':15}PROBLEM: {one.problem}" * bool(one.problem) for one in findings]
    is_ok = not any(one.problem for one in findings)
    return "\n".join(lines), {"ok": is_ok, "findings": [one._asdict() for one in findings]}


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = argparse.ArgumentParser("raypipe", description=__doc__, epilog=_EPILOG, **style)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str, run: Any = None) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose, epilog=run and _EPILOG, **style)
        if run:
            command.add_argument("target", metavar="script.py:function", help="a function with @pipeline_def")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--traceback", action="store_true", help="show all of an error")
        command.set_defaults(run=run)
        return command

    add("explain", "show the stages and where they run", _explain).add_argument("--picture", help="also draw them here")
    preview = add("preview", "draw one batch", _preview)
    preview.add_argument("--picture", default="preview.png", help="default: %(default)s")
    preview.add_argument("--count", type=int, default=32, help="the most samples to draw (default: %(default)s)")
    bench = add("bench", "measure the rate, and name the bottleneck", _bench)
    bench.add_argument("--seconds", type=float, default=10, help="default: %(default)s")
    bench.add_argument("--trace", metavar="FILE", help="also write a timeline for Perfetto")
    write = add("write", "write one epoch to a folder, or finish doing so", _write)
    write.add_argument("output", help="a folder or a URL")
    write.add_argument("--format", choices=["parquet", "webdataset"], default="parquet")
    write.add_argument("--overwrite", action="store_true", help="remove raypipe's files there, and start again")
    add("doctor", "check Ray, GPUs, CuPy and shared memory")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    cut, parser = words.index("--") if "--" in words else len(words), _parser()
    options, others = parser.parse_known_args(words[:cut])
    if others and not options.run:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        with redirect_stdout(sys.stderr if options.json else sys.stdout):  # the script may print
            text, data = _run(options, others + words[cut + 1 :]) if options.run else _doctor()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if options.traceback:
            raise
        print(f"raypipe: {_in_brief(error, getattr(options, 'target', ''))}", file=sys.stderr)
        return 1
    print(json.dumps(data) if options.json else text)
    return 0 if data.get("ok", True) else 1


def _run(options: argparse.Namespace, words: Sequence[str]) -> Result:
    program = f"raypipe {options.command} {options.target}"
    with closing(script.make(script.load(options.target), words, program)) as pipe:
        return options.run(pipe, options)


def _in_brief(error: Exception, target: str) -> str:
    """raypipe's own errors show the user's line. For others, the script's last one is added."""
    if isinstance(error, RaypipeError):
        return str(error)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if target.startswith(frame.filename)]
    return "".join([*traceback.format_exception_only(error), *traceback.format_list(own[-1:])]).rstrip()
