"""What the `quadrel` command runs for language models. Its one argument is the request, as JSON."""

import json
import os
import signal
import sys
import threading
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from quadrel import _native
from quadrel._errors import DoesNotFit, Error, InputError, Unsupported
from quadrel.generation import GenerationReport, Generator, check

_STATUSES = {InputError: 2, DoesNotFit: 3, Unsupported: 4}


class _ProgressLine:
    """On a terminal, shows what is going on and for how long, until it is cleared."""

    def __init__(self) -> None:
        self._activity, self._start = "", 0.0
        self._lock = threading.Lock()
        if sys.stderr.isatty():
            threading.Thread(target=self._tick, daemon=True).start()

    def _tick(self) -> None:
        while True:
            with self._lock:
                if self._activity:
                    seconds = time.monotonic() - self._start
                    print(
                        f"\r\x1b[K{self._activity}: {seconds:.0f} s",
                        end="",
                        file=sys.stderr,
                        flush=True,
                    )
            time.sleep(0.25)

    def show(self, activity: str) -> None:
        with self._lock:
            if not self._activity:
                self._start = time.monotonic()
            elif not activity and sys.stderr.isatty():
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._activity = activity


def _harmless(text: str) -> str:
    """A model's text must not steer the terminal."""
    if not sys.stdout.isatty():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) == "Cc" and c not in "\n\t" else c for c in text
    )


def _turns(request: dict[str, Any]) -> Iterator[str]:
    """The prompt if there is one. Otherwise a chat reads lines, and anything else all its input."""
    if "prompt" in request:
        yield request["prompt"]
    elif not request["chat"]:
        yield sys.stdin.read()
    else:
        while True:
            if sys.stdin.isatty():
                print("> ", end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.readline()):
                return
            if line.strip():
                yield line.rstrip("\n")


def _generate(request: dict[str, Any], progress: _ProgressLine) -> GenerationReport | None:
    if "prompt" not in request and not request["chat"] and sys.stdin.isatty():
        raise InputError("give --prompt, or --chat to type messages")
    generator = Generator(request["model"], progress=progress.show, **request["options"])
    progress.show("loading the tokenizer")
    _ = generator.tokenizer
    progress.show("")
    output = sys.stderr if "-" in request["results"].values() else sys.stdout
    messages = [{"role": "system", "content": request["system"]}] if "system" in request else []
    has_run = False
    for turn in _turns(request):
        messages.append({"role": "user", "content": turn})
        answer = ""
        for piece in generator.generate(
            messages if request["chat"] else turn, **request["settings"]
        ):
            progress.show("")
            print(_harmless(piece), end="", file=output, flush=True)
            answer += piece
        print(file=output, flush=True)
        messages.append({"role": "assistant", "content": answer})
        has_run = request["settings"].get("max_tokens") != 0
    return generator.report() if has_run else None


def _save(report: GenerationReport, results: dict[str, str]) -> None:
    texts = {
        "json": lambda: json.dumps(report.to_dict(), indent=1) + "\n",
        "summary": lambda: f"{report}\n",
        "page": report.to_html,
        "trace": report.to_trace,
    }
    for kind, path in results.items():
        if path == "-":
            sys.stdout.write(texts[kind]())
        elif kind in texts:
            _native.replace_file(os.fsencode(path), texts[kind]().encode())


def _serve(request: dict[str, Any], progress: _ProgressLine) -> None:
    report: GenerationReport | None
    if request["command"] == "check":
        progress.show("planning")
        report = check(request["model"], **request["settings"], **request["options"])
    else:
        report = _generate(request, progress)
    progress.show("")
    if report is None:
        return
    if request["command"] == "generate":
        print(report.figures(), file=sys.stderr)
    _save(report, request["results"])
    report._native.require_fit()


def main() -> int:
    request, progress = json.loads(sys.argv[1]), _ProgressLine()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        _serve(request, progress)
        return 0
    except (KeyboardInterrupt, BrokenPipeError) as stop:
        # A shell should see the signal, as it does when any other command is stopped.
        number = signal.SIGINT if isinstance(stop, KeyboardInterrupt) else signal.SIGPIPE
        progress.show("")
        print(end="\n" if sys.stderr.isatty() else "", file=sys.stderr, flush=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        return 128 + number
    except (Error, OSError, MemoryError) as error:
        progress.show("")
        message = str(error) or "out of host memory"
        if "error" in request["results"]:
            Path(request["results"]["error"]).write_text(message, encoding="utf-8")
        else:
            print(f"quadrel: error: {message}", file=sys.stderr)
        return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 1)
