"""An ssh ProxyCommand to a loopback port that behaves like a slow link.

usage: throttle.py PORT MEGABITS_PER_SECOND ROUND_TRIP_MS
"""

import os
import queue
import socket
import sys
import threading
import time

port, rate, delay = int(sys.argv[1]), float(sys.argv[2]) * 1e6 / 8, float(sys.argv[3]) / 2000


def relay(read, write):
    in_flight = queue.Queue(256)

    def deliver():
        while (packet := in_flight.get()) is not None:
            time.sleep(max(0, packet[0] - time.monotonic()))
            write(packet[1])
        os._exit(0)

    threading.Thread(target=deliver).start()
    free_at = 0
    while data := read():
        free_at = max(free_at, time.monotonic()) + len(data) / rate
        in_flight.put((free_at + delay, data))
    in_flight.put(None)


def to_stdout(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


link = socket.create_connection(("127.0.0.1", port))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
threading.Thread(target=relay, args=(lambda: link.recv(16384), to_stdout), daemon=True).start()
relay(lambda: os.read(0, 16384), link.sendall)
