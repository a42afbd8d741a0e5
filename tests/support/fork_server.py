"""Imports Snakemake and tracefold once, and forks for each `python -m` that asks it to.

Its standard input is the listening socket. startup/hand_over.py is the client, and stays in the
place of the process that it was: it lends its streams, and exits with the fork's status.
"""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress

import smart_open  # noqa: F401 (Snakemake imports it late)
import snakemake.cli
from snakemake_executor_plugin_slurm import Executor

import tracefold
from tracefold.render.pages import compile_templates


def prepare():
    for module in pkgutil.walk_packages(tracefold.__path__, "tracefold."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    compile_templates("index.html", "rank.html")
    snakemake.cli.get_argument_parser()  # which finds the plugins
    # The plugin asks about its jobs ever more rarely, and no option stops that.
    Executor.next_seconds_between_status_checks = property(lambda _: 1, lambda *_: None)
    gc.freeze()


def attend(client):
    _, streams, *_ = socket.recv_fds(client, 1, 3)
    request = marshal.load(client.makefile("rb"))
    if not (pid := os.fork()):
        become(streams, *request)
    os.setpgid(pid, pid)
    threading.Thread(target=lambda: client.recv(1) or os.killpg(pid, signal.SIGKILL)).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    client.send(bytes([status if status >= 0 else 128 - status]))


def become(streams, words, folder, environment):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout, sys.stderr = map(os.fdopen, (0, 1, 2), "rww", (1, 1, 1))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    if environment.get("TESTS_WITHOUT_FIGURES"):
        import without_figures  # noqa: F401
    sys.argv, status = words, 0
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    except SystemExit as error:
        status = error.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    prepare()
    listener, tests = socket.socket(fileno=0), int(sys.argv[1])
    listener.settimeout(1)
    while os.getppid() == tests:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        try:
            client, _ = listener.accept()
        except TimeoutError:
            continue
        with client:
            if not os.fork():
                try:
                    listener.detach()
                    attend(client)
                finally:
                    os._exit(0)
