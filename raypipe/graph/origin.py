"""Where in the user's code an operator was made."""

import linecache
import sys
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]  # with its trailing separator


def users_line() -> str:
    """The innermost line on the stack that is not raypipe's, in the form that tracebacks use."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()
