"""Imports TensorFlow once, then forks a Python program for each request.

`tests.processes.Forked` starts this server. It runs no TensorFlow op itself, so each
child starts its own runtime and threads. It ends when the test process does.
"""

import importlib
import json
import os
import runpy
import signal
import socket
import sys
import types

from sestet.cli import log_filter, startup


def _next_request(control):
    """Returns only in a new child, whose output goes to the request's log file."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Reaps the watchers.
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not message:
            os._exit(0)
        log, channel = descriptors
        if os.fork() == 0:
            break
        os.close(log)
        os.close(channel)

    # This process watches the child, and reports its id and then its exit status.
    control.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(channel, closefd=False) as lines:
        request = json.loads(lines.readline())
    if pid := os.fork():
        try:
            os.write(channel, b"%11d" % pid)
            os.write(
                channel, b"%11d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            )
        finally:
            os._exit(0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.close(channel)
    return request


def _run(first, *others):
    """Does what `python` does with these arguments."""
    if first == "-m":
        sys.argv, sys.path[0] = list(others), os.getcwd()
        runpy.run_module(others[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, sys.path[0] = [first, *others[1:]], ""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(others[0], vars(main))
    else:
        sys.argv, sys.path[0] = [first, *others], os.path.dirname(first)
        runpy.run_path(first, run_name="__main__")


def main():
    inherited = set(os.environ)
    log_filter.quieten()
    with startup.importing_tensorflow():
        for name in ("gin", "gymnasium", "sonnet", "tensorflow_probability.python"):
            importlib.import_module(name)
    added = {name: os.environ[name] for name in set(os.environ) - inherited}
    request = _next_request(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(added | request["environment"])
    _run(*request["words"])


if __name__ == "__main__":
    main()
