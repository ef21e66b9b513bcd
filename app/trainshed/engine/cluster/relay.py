"""Carries a task's traffic, between Unix sockets that only its user can open and mutual TLS.

    TensorFlow -> FOLDER/relay -> relay == TLS ==> PORT -> relay -> FOLDER/PORT -> TensorFlow

gRPC takes it for an HTTP proxy. The tasks of a local cluster share a folder and a relay, which
then needs neither TLS nor a port.

It is a process of its own, since TensorFlow at times holds the GIL while it waits for a peer, and
it imports nothing of Trainshed. It reads its settings from a line of standard input, and ends when
that closes.
"""

import functools
import hashlib
import json
import os
import shutil
import signal
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from http import HTTPStatus
from pathlib import Path

SOCKET = "relay"
OTHER_KEY, NO_TLS = HTTPStatus.FORBIDDEN, HTTPStatus.HTTP_VERSION_NOT_SUPPORTED
_HANDSHAKE_SECONDS = 20
_CHUNK_BYTES = 1 << 18


def certificate(key: str) -> bytes:
    """A private key and its certificate, as PEM. The same cluster key gives the same ones."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    # Anyone may ask for the certificate and try keys against it, so each try is made costly.
    seed = hashlib.scrypt(os.fsencode(key), salt=b"trainshed cluster", n=2**14, r=8, p=1, dklen=32)
    private = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name.from_rfc4514_string("CN=trainshed")
    always = datetime(1970, 1, 1), datetime(9999, 12, 31)  # so that no host's clock matters
    signed = x509.CertificateBuilder(name, name, private.public_key(), 1, *always).sign(
        private, None
    )
    secret = private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return secret + signed.public_bytes(Encoding.PEM)


@contextmanager
def _piped(content: bytes) -> Iterator[str]:
    """A path that can be read once, and is on no disk. conda's Python has no `memfd_create`."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/proc/self/fd/{reading}"


def tls_contexts(key: str) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """A client's and a server's. Each shows the cluster's certificate, and trusts no other."""
    client, server = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLS_SERVER))
    pem = certificate(key)
    for context in (client, server):
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        with _piped(pem) as chain, _piped(pem) as private_key:
            context.load_cert_chain(chain, private_key)
        context.load_verify_locations(cadata=pem.decode())
    server.num_tickets = 0
    return client, server


class Encrypted:
    """A TLS connection on which one thread may send while another receives.

    An `ssl.SSLSocket` allows no such thing, and makes a system call for every 16 KB.
    """

    def __init__(self, wire: socket.socket, context: ssl.SSLContext):
        self._wire, self._lock = wire, threading.Lock()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, is_server)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._shake_hands()

    def _shake_hands(self) -> None:
        deadline = time.monotonic() + _HANDSHAKE_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            self._wire.settimeout(left)
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            else:
                self._wire.settimeout(None)
                return
            finally:  # also after a failure, whose alert tells the other side why
                with suppress(OSError):
                    self._wire.sendall(self._outgoing.read())
            if not self._incoming.write(self._wire.recv(_CHUNK_BYTES)):
                raise ConnectionResetError
        raise TimeoutError

    def sendall(self, data: memoryview) -> None:
        with self._lock:
            while data:
                data = data[self._tls.write(data) :]
            records = self._outgoing.read()
        self._wire.sendall(records)

    def recv_into(self, buffer: memoryview) -> int:
        while not (size := self._decrypt_into(buffer)):
            if not (size := self._wire.recv_into(buffer)):
                return 0
            with self._lock:
                self._incoming.write(buffer[:size])
        return size

    def _decrypt_into(self, buffer: memoryview) -> int:
        size = 0
        with self._lock, suppress(ssl.SSLWantReadError):
            while (room := len(buffer) - size) and (self._incoming.pending or self._tls.pending()):
                if not (count := self._tls.read(room, buffer[size:])):
                    raise ConnectionResetError
                size += count  # type: ignore[operator]
        return size

    def shutdown(self, how: int) -> None:
        self._wire.shutdown(how)

    def close(self) -> None:
        self._wire.close()


Stream = socket.socket | Encrypted


class Relay:
    def __init__(self, folder: Path, key: str | None):
        self._folder = folder
        self._client: ssl.SSLContext | None = None
        if key:
            self._client, self._server = tls_contexts(key)

    def dial(self, ours: socket.socket) -> None:
        """Answers TensorFlow's `CONNECT HOST:PORT`."""
        with ours.makefile("r") as request:  # gRPC sends no more until it has the answer
            host, _, port = request.readline().removeprefix("CONNECT ").split()[0].rpartition(":")
            while request.readline().strip():
                pass
        try:
            peer = self._reach(host.strip("[]"), int(port))
        except ssl.SSLCertVerificationError:
            _answer(ours, OTHER_KEY)
        except ssl.SSLError:
            _answer(ours, NO_TLS)
        except (OSError, UnicodeError):
            _answer(ours, HTTPStatus.BAD_GATEWAY)
        else:
            with closing(peer):
                _answer(ours, HTTPStatus.OK)
                _join(ours, peer)

    def admit(self, wire: socket.socket) -> None:
        """Lets a peer through to TensorFlow, once it has proved that it holds the key."""
        caller = wire.getpeername()[0].removeprefix("::ffff:")
        try:
            peer = Encrypted(wire, self._server)
        except ssl.SSLError as error:
            is_other = isinstance(error, ssl.SSLCertVerificationError) or "ALERT" in str(error)
            _warn_once(f"Turned away {caller}, which has {'another' if is_other else 'no'} key.")
            return
        with connect(self._folder / str(wire.getsockname()[1])) as ours:
            _join(ours, peer)

    def _reach(self, host: str, port: int) -> Stream:
        if not self._client:
            return connect(self._folder / str(port))
        wire = socket.create_connection((host, port), _HANDSHAKE_SECONDS)
        try:
            return Encrypted(wire, self._client)
        except OSError:
            wire.close()
            raise


def short_path(folder: str) -> Path:
    """Another name for the folder, since a socket's path holds at most 107 bytes."""
    return Path(f"/proc/self/fd/{os.open(folder, os.O_DIRECTORY)}")


def connect(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        return socket.socket(fileno=connection.detach())


def _answer(connection: socket.socket, status: HTTPStatus) -> None:
    connection.sendall(f"HTTP/1.0 {status.value} {status.phrase}\r\n\r\n".encode())


def _join(one: Stream, other: Stream) -> None:
    """Copies both ways, until either side ends."""

    def copy(source: Stream, target: Stream) -> None:
        buffer = memoryview(bytearray(_CHUNK_BYTES))
        with suppress(OSError):
            while size := source.recv_into(buffer):
                target.sendall(buffer[:size])
        for stream in (source, target):
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

    back = threading.Thread(target=copy, args=[other, one], daemon=True)
    back.start()
    copy(one, other)
    back.join()


@functools.lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def _accept(descriptor: int, handle: Callable[[socket.socket], None]) -> None:
    def serve(connection: socket.socket) -> None:
        with connection, suppress(OSError, IndexError):  # a caller may hang up at any point
            handle(connection)

    listener = socket.socket(fileno=descriptor)
    while True:
        try:
            threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, until some callers go
            time.sleep(0.1)


def _run(folder: str, key: str | None, inside: int, outside: int | None) -> None:
    relay = Relay(short_path(folder), key)
    for descriptor, handle in ((inside, relay.dial), (outside, relay.admit)):
        if descriptor is not None:
            threading.Thread(target=_accept, args=[descriptor, handle], daemon=True).start()
    sys.stdin.read()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    # Slurm and systemd signal every process, and a chief needs its servers until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _run(**json.loads(sys.stdin.readline()))
