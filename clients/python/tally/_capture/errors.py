import sys
import sysconfig
from pathlib import Path
from types import FrameType

import torch

INSIDE = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<")
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Unsupported(Exception):
    """Why a function cannot be captured. It reads on from "it cannot be captured, since"."""

    place = ""

    def locate(self, op: str = "") -> "Unsupported":
        """Notes the op and the line that are running, unless it has them."""
        if not self.place:
            self.place = " at ".join(filter(None, (op, current_line())))
        return self

    def __str__(self) -> str:
        return f"{self.args[0]} ({self.place})" if self.place else str(self.args[0])


def current_line() -> str:
    """The innermost outside PyTorch; and if that is a library's, the script's too."""
    lines: list[str] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        is_own = not file.startswith(LIBRARIES)
        if not file.startswith(INSIDE) and "contextlib" not in file and (is_own or not lines):
            lines.append(f"{file}:{frame.f_lineno}")
            if is_own:
                break
        frame = frame.f_back
    return ", from ".join(lines)
