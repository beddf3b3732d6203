"""A TCP link on loopback that can be cut."""

import socket
import threading
from contextlib import contextmanager, suppress


class Link:
    def __init__(self, address, upstream):
        self._listener, self._upstream = socket.create_server(address), upstream
        self._lock, self._open, self._cuts = threading.Lock(), set(), []
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, *, answers_only):
        """Either nothing passes, or requests do and answers vanish. Then every connection ends."""
        with self._lock:
            self._cuts.append(answers_only)
        if not answers_only:
            self._drop_all()
        try:
            yield
        finally:
            self._drop_all()
            with self._lock:
                self._cuts.remove(answers_only)

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self._drop_all()

    def _drop_all(self):
        with self._lock:
            _hang_up(*self._open)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            with self._lock:
                if False in self._cuts:
                    return
                self._open.add(client)
            answers = threading.Thread(target=self._pump, args=[server, client, True], daemon=True)
            answers.start()
            self._pump(client, server, False)
            answers.join()
            with self._lock:
                self._open.remove(client)

    def _pump(self, source, sink, answers):
        losing = False
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 18):
                losing |= answers and bool(self._cuts)  # TCP never resumes after a hole.
                if not losing:
                    sink.sendall(chunk)
                elif not self._cuts:
                    break
        _hang_up(source, sink)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
