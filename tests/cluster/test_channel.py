"""Nobody without the key reaches a task, and nobody on the way reads what tasks send."""

import os
import re
import secrets
import select
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.commands import ROOT, result, trainshed, wait_until
from support.networks import Host, Switch, can_make_networks
from support.tasks import KEY
from trainshed.engine.cluster import relay
from trainshed.engine.cluster.channel import KEY_VARIABLE, read_key
from trainshed.errors import UsageError

needs_root = pytest.mark.skipif(not can_make_networks(), reason="needs root, for namespaces")
JOB = ROOT / "tests/support/text_job.py"
TEXT = b"Patient 4711 was told of the diagnosis on Tuesday. "
GRPC_GREETING, SETTINGS_FRAME = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0", b"\4"
PROXY_PORT = 3128
BEHIND_A_PROXY = {
    **dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://127.0.0.1:{PROXY_PORT}"),
    "no_proxy": "10.0.0.2,local",  # which would take that task past the relay
}
CONNECTS_AS = """
import os, socket, sys
os.setgid(int(sys.argv[1])); os.setgroups([]); os.setuid(int(sys.argv[1]))
for path in sys.argv[2:]:
    print(os.strerror(socket.socket(socket.AF_UNIX).connect_ex(path)))
"""


def reaches_tensorflow(address, context=None, greeting=GRPC_GREETING):
    with suppress(OSError), socket.create_connection((address, 2222), 60) as wire:
        connection = context.wrap_socket(wire) if context else wire
        with connection:
            connection.sendall(greeting)
            return connection.recv(9)[3:4] == SETTINGS_FRAME
    return False


def trusting_anyone(context):
    """So that it is the task that has to refuse."""
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def require_closed_to_other_users(host, folder, count):
    """Tries every Unix socket that listens on the host."""
    rows = map(str.split, Path(f"/proc/{host.pid}/net/unix").read_text().splitlines())
    names = [row[7].rpartition("/")[2] for row in rows if row[3] == "00010000"]
    assert len(names) == count
    paths = [path for name in names for path in folder.glob(f"*/{name}")]
    for user, outcome in ((0, "Success"), (65534, "Permission denied")):
        command = [*host.enter, sys.executable, "-c", CONNECTS_AS, str(user), *paths]
        assert subprocess.check_output(command, text=True).splitlines() == [outcome] * count


@pytest.fixture
def shared_tmp():
    """As open as /tmp, and short. pytest's own folders would keep other users out anyway."""
    (folder := Path(f"/tmp/ts-{secrets.token_hex(4)}")).mkdir()
    folder.chmod(0o1777)
    yield folder
    subprocess.run(["rm", "-r", folder], check=True)


@pytest.mark.slow
@needs_root
@pytest.mark.long
def test_strangers_are_turned_away_and_read_nothing(tasks, tmp_path, shared_tmp):
    (data := tmp_path / "notes.txt").write_bytes(TEXT * 8)
    (key_file := tmp_path / "cluster.key").write_text(f"{KEY}\n")
    key_file.chmod(0o600)
    with closing(Switch()) as switch, switch.capturing() as captured:
        *members, outside = (switch.add_host() for _ in range(4))
        chief, ps, worker = members
        proxies = [h.call(socket.create_server, ("127.0.0.1", PROXY_PORT)) for h in members]

        def start(host, *words, env=None, **options):
            env = BEHIND_A_PROXY | (env or {})
            return tasks.start(*words, enter=host.enter, env=env, threads=1, **options)

        servers = [
            start(ps, "serve", role="ps", env={KEY_VARIABLE: ""}, cluster_key_file=key_file),
            start(worker, "serve", role="worker", env={"TMPDIR": str(shared_tmp)}),
        ]
        for server in servers:
            server.expect("Serving as")
        assert worker.open_ports() == [2222, PROXY_PORT]
        require_closed_to_other_users(worker, shared_tmp, count=2)

        other_key = secrets.token_hex(32)
        strangers = [ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), relay.tls_contexts(other_key)[0]]
        for host, address in ((outside, worker.address), (worker, "127.0.0.1")):
            assert host.call(reaches_tensorflow, address, relay.tls_contexts(KEY)[0])
            for context in (None, *map(trusting_anyone, strangers)):
                assert not host.call(reaches_tensorflow, address, context)
        assert not outside.call(reaches_tensorflow, ps.address, None, b"said in the clear")

        train = "train", JOB, f"--data={data}", f"--ps={ps.address}", f"--workers={worker.address}"
        place = {"out": tmp_path / "run", "chief": outside.address}
        wrong = start(outside, *train, **place, env={KEY_VARIABLE: other_key})
        wrong.ends_with(2)
        assert re.search(r"cluster key of .*:2222\) is not this task's", wrong.output)
        for lacking in ("no", "another"):
            assert f"Turned away {outside.address}, which has {lacking} key" in servers[1].output

        right = start(chief, *train, **place | {"chief": chief.address})
        for task in (right, *servers):
            task.ends_with(0)
        assert not select.select(proxies, [], [], 0)[0]

    assert result(tmp_path / "run")["step"] == 20
    assert b"said in the clear" in captured
    assert len(captured) > 20 * len(TEXT) * 8
    assert TEXT[:12] not in captured
    assert b"/job:" not in captured
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path != key_file]
    assert not [path for path in written if KEY.encode() in path.read_bytes()]
    wait_until(lambda: not list(shared_tmp.glob("*sockets*")), "the sockets to go", 60)


@pytest.mark.slow
@needs_root
def test_a_local_cluster_needs_no_key_and_no_network(tasks, graph, tmp_path, shared_tmp):
    with closing(Host()) as host:
        host.ip("link add spare0 type veth peer spare1")  # beside a loopback that is down
        env = BEHIND_A_PROXY | {KEY_VARIABLE: "", "TMPDIR": str(shared_tmp)}
        options = graph | {"steps": 10**6, "threads": 1, "local_cluster": "worker=1"}
        words = "train", "deepwalk", f"--out={tmp_path / 'run'}"
        chief = tasks.start(*words, enter=host.enter, env=env, **options)
        chief.expect("step 3/")
        assert host.open_ports() == []
        require_closed_to_other_users(host, shared_tmp, count=3)
        chief.kill()
        wait_until(lambda: not list(shared_tmp.glob("*sockets*")), "the sockets to go", 60)


@pytest.mark.thorough
def test_a_run_outlives_its_relays(tasks, graph, tmp_path):
    def relay_of(task):
        threads = Path(f"/proc/{task.process.pid}/task").glob("*/children")
        [child] = " ".join(path.read_text() for path in threads).split()  # and no zombie
        return int(child)

    worker = tasks.serve("worker0")
    place = {"workers": tasks.address["worker0"], "chief": tasks.address["chief"], "threads": 2}
    chief = tasks.start(
        "train", "deepwalk", out=tmp_path / "run", **graph | {"steps": 10**6}, **place
    )
    chief.expect("step 15/")
    for task in (worker, chief):
        os.kill(relay_of(task), signal.SIGKILL)
        chief.expect("Resuming from step")
        chief.expect(r"step \d+/")
    for pid in (relay_of(chief), chief.process.pid):  # as systemd stops a service
        os.kill(pid, signal.SIGTERM)
    chief.ends_with(143)
    assert relay_of(worker)


@pytest.fixture(scope="module")
def contexts():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(os, "memfd_create", raising=False)  # as in conda's Python
        return relay.tls_contexts(KEY)


@given(st.lists(st.integers(1, 600_000), min_size=1, max_size=3), st.integers(1000, 300_000))
def test_bytes_cross_unchanged_in_both_directions_at_once(contexts, sizes, buffer_size):
    messages = [os.urandom(size) for size in sizes]

    def converse(wire, context):
        stream, received = relay.Encrypted(wire, context), bytearray()
        sending = threads.submit(lambda: [stream.sendall(memoryview(m)) for m in messages])
        buffer = memoryview(bytearray(buffer_size))
        while len(received) < sum(sizes) and (size := stream.recv_into(buffer)):
            received += buffer[:size]
        sending.result()
        return received

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(4) as threads,
        socket.create_connection(listener.getsockname()) as near,
        listener.accept()[0] as far,
    ):
        for received in threads.map(converse, (near, far), contexts, timeout=120):
            assert received == b"".join(messages)


@pytest.mark.parametrize(
    "key",
    ["hunter2", KEY[:31], "a" * 64, "changeme" * 8, "abcdefghijklmnopqrstuvwxyz0123456789"],
    ids=["short", "nearly", "constant", "repeated", "alphabet"],
)
def test_a_weak_key_is_refused_without_being_shown(key, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with pytest.raises(UsageError, match=r"too weak.*openssl rand -hex 32") as refusal:
        read_key(None)
    assert key not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_key_file_gives_the_same_key_however_it_was_saved(encoding, tmp_path, messages):
    (file := tmp_path / "key").write_bytes(f"{KEY}\r\n".encode(encoding))
    file.chmod(0o644)
    assert read_key(str(file)) == KEY
    assert "chmod 600" in messages.text


def test_a_key_in_the_place_of_its_file_is_not_shown():
    with pytest.raises(UsageError, match="cannot be read") as refusal:
        read_key(KEY)
    assert KEY not in str(refusal.value)


def test_without_a_key_a_task_says_how_to_make_one(graph, tmp_path):
    place = {"ps": "127.0.0.1:1", "chief": "127.0.0.1:2", "out": tmp_path / "run"}
    for done in (
        trainshed("serve", role="ps", code=2),
        trainshed("train", "deepwalk", **graph, **place, code=2),
    ):
        assert "openssl rand -hex 32" in done.stderr
    assert not (tmp_path / "run").exists()


def test_serve_with_a_run_points_to_the_ways_to_serve_a_model():
    said = trainshed("serve", "runs/book", code=2).stderr
    assert "task of a training cluster" in said
    assert "trainshed export runs/book" in said
