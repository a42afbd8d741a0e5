"""Has ../fork_server.py run this Python's module."""

import marshal
import os
import socket
import sys


def hand_over(address):
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((sys.orig_argv[2:], os.getcwd(), dict(os.environ))))  # noqa: PTH109
    os._exit(server.recv(1)[0])
