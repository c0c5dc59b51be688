"""Runs a program in a network namespace where it can reach one loopback port of this machine, and nothing else.

This file is also the first thing to run in the namespace. It listens on the port there, hands the listening socket
out, and becomes the program. The caller relays each connection to the real port.
"""

import fcntl
import os
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


@cache
def has_namespaces():
    """macOS has none, and some containers forbid them. There, only the agents' own switches keep them offline."""
    return bool(shutil.which("unshare")) and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


@contextmanager
def started(command, port, **options):
    """As `subprocess.Popen`. The program and its process group are ended on leaving."""
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        if has_namespaces():
            command = [*_UNSHARE, sys.executable, "-I", "-S", __file__, str(theirs.fileno()), str(port), *command]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True, **options)
        stack.enter_context(process)
        stack.callback(end_group, process)
        theirs.close()
        if has_namespaces():
            _, (listener,), _, _ = socket.recv_fds(ours, 1, 1)
            relay = stack.enter_context(_Relay(socket.socket(fileno=listener), port))
            threading.Thread(target=relay.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
            stack.callback(relay.shutdown)
        yield process


def end_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


class _Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener, port):
        super().__init__(("127.0.0.1", port), None, bind_and_activate=False)
        self.socket.close()
        self.socket = listener

    def finish_request(self, inner, _):
        with socket.create_connection(self.server_address) as outer:
            threading.Thread(target=_copy, args=(inner, outer), daemon=True).start()
            _copy(outer, inner)


def _copy(source, target):
    with suppress(OSError):  # Either side may hang up.
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def _enter(channel, port, *command):
    with socket.socket() as listener, socket.socket(fileno=int(channel)) as caller:
        fcntl.ioctl(listener, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        listener.bind(("127.0.0.1", int(port)))
        listener.listen()
        socket.send_fds(caller, [b"."], [listener.fileno()])
    os.execv(command[0], command)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
