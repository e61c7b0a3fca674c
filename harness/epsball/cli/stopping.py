"""How a command ends early: in a line or two, which say how to go on where it can."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from epsball.reporting.text import printable


def complain(line: str, error: BaseException) -> None:
    for text in (line, *getattr(error, "__notes__", ())):
        print(printable(text), file=sys.stderr)


@contextmanager
def clean_stops() -> Iterator[None]:
    """Ctrl-C or SIGTERM in the middle of importing torch can surface as any error at all."""
    stops: list[tuple[int, KeyboardInterrupt]] = []

    def interrupt(number: int, frame: object) -> None:
        stops.append((number, KeyboardInterrupt()))
        raise stops[-1][1]

    before = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except BaseException:
        if not stops:
            raise
        number, stop = stops[0]
        complain("Stopped.", stop)
        sys.exit(128 + number)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
