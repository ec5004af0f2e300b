"""Stands in for `python`: has a server of `forking.py` run its arguments, with its open files."""

import marshal
import os
import socket
import sys
from contextlib import suppress

if __name__ == "__main__":
    files = []
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing's own
            os.fstat(number)
            files.append(number)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        socket.send_fds(server, [b"\0"], files)
        server.sendall(marshal.dumps((sys.argv[2:], os.getcwd(), {**os.environ}, files)))
        server.shutdown(socket.SHUT_WR)
        status = marshal.loads(server.recv(64))
    sys.exit(status if status >= 0 else 128 - status)
