"""Gets the text of a PDF or Word file from a child process, where a hang or a crash costs only that file."""

import json
import os
import subprocess
import sys

from icecli.base import limits
from icecli.base.encoding import repair
from icecli.workspace.content import Caption, Skipped

_PARSER = "icecli.workspace.documents.parser"


def extract(ending: str, data: bytes) -> tuple[str, list[Caption]]:
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", _PARSER, ending]
    try:
        done = subprocess.run(command, input=data, capture_output=True, env=env, timeout=limits.PARSER_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise Skipped("too slow to read") from error
    answer = "broken document" if done.returncode else json.loads(done.stdout)
    if isinstance(answer, str):
        raise Skipped(answer)
    lines, captions = answer
    return repair("\n".join(lines)), [(at, at + 1) for at in captions]
