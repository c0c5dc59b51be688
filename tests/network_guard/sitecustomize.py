"""With this folder on PYTHONPATH, Python and its children may reach one address only, and log what they try.

GUARD_ALLOWS is that address, as HOST:PORT, and GUARD_LOG is the file. A refusal comes before the system call.
"""

import json
import os
import sys

_HOST, _PORT = os.environ["GUARD_ALLOWS"].split(":")
_LOG = os.environ["GUARD_LOG"]
_OPT_OUTS = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}


def _log(kind, value):
    with open(_LOG, "a") as log:
        log.write(json.dumps([kind, value]) + "\n")


def _check(target, is_allowed):
    _log("allowed" if is_allowed else "refused", str(target))
    if not is_allowed:
        raise PermissionError(f"The test's guard refused {target}.")


def _audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and arguments[1] is not None:
        _check(arguments[1], arguments[1] == (_HOST, int(_PORT)))
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        _check(arguments[0], arguments[0] in (_HOST, _HOST.encode()))
    elif event == "import" and arguments[0] in _OPT_OUTS:
        name = _OPT_OUTS[arguments[0]]
        _log("imported", f"{arguments[0]} with {name}={os.environ.get(name)}")


sys.addaudithook(_audit)
