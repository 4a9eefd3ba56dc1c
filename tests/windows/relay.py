"""Stands where ssh or docker would: its standard streams lead to an `actwarden runner`.

Wine cannot give a program of Linux's the pipes of a Windows one.
"""

import contextlib
import os
import socket
import threading

connection = socket.create_connection(("127.0.0.1", int(os.environ["RELAY_PORT"])))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def pass_input():
    while data := os.read(0, 2**18):
        connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


threading.Thread(target=pass_input, daemon=True).start()
with contextlib.suppress(OSError):
    while data := connection.recv(2**18):
        os.write(1, data)
os._exit(0)
