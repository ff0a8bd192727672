"""Through the system's ssh to a real sshd on loopback."""

import os
import pty
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import environments as pinned
from support.sshd import make_key
from support.workers import echo, eventually, is_running

from opblame.errors import TargetError

pytestmark = pytest.mark.slow
X = {"x": np.ones(2, np.float32)}


def test_target_and_reference_share_one_login_and_leave_nothing(start, sshd):
    before, python = sshd.logins(), pinned.python_with(*pinned.TENSORFLOW_1_9_PYTHON_2)
    value = "a 'b' $(exit 9) é"
    target = start(ssh=sshd.destination(), python=python, env={"V": value})
    reference = start(ssh=sshd.destination(), python=sys.executable)
    assert target.fingerprint["python"].startswith("2.7") and target.label.endswith(" on board")
    assert target.run(echo("x"), X, options={"fault": "segfault"}).signal == "SIGSEGV"
    seen = [target.call("inspect", name="V"), reference.call("inspect")]
    assert seen[0]["env"] == value
    target.close()
    assert reference.run(echo("x"), X).status == "ran"
    reference.close()
    assert sshd.logins() == before + 1
    assert eventually(lambda: not any(Path(each["folder"]).exists() or is_running(each["pid"]) for each in seen))


def test_a_dropped_link_has_its_message_and_the_device_tidies_up(start, sshd, tmp_path):
    relay = tmp_path / "relay.py"
    relay.write_text(
        "import os, select, socket, sys\n"
        f"open({str(tmp_path / 'relay')!r}, 'w').write(str(os.getpid()))\n"
        f"link = socket.create_connection(('127.0.0.1', {sshd.port}))\n"
        "while True:\n"
        "    for ready in select.select([0, link], [], [])[0]:\n"
        "        data = os.read(0, 65536) if ready == 0 else link.recv(65536)\n"
        "        data or sys.exit()\n"
        "        link.sendall(data) if ready == 0 else os.write(1, data)\n"
    )
    target = start(ssh=sshd.destination(f"-oProxyCommand={sys.executable} {relay}"), python=sys.executable)
    folder, pids = Path(target.call("inspect")["folder"]), tmp_path / "pids"
    with ThreadPoolExecutor() as pool:
        trial = pool.submit(target.run, echo("x"), X, options={"fault": "hang", "pids": str(pids)})
        assert eventually(pids.exists)
        os.kill(int((tmp_path / "relay").read_text()), 9)
        with pytest.raises(TargetError, match="The link to board dropped"):
            trial.result()
    assert eventually(lambda: not folder.exists() and not any(map(is_running, pids.read_text().split())))


def test_each_way_of_not_getting_in_has_its_message(start, sshd, tmp_path):
    (tmp_path / "wrong").write_text(f"[127.0.0.1]:{sshd.port} {make_key(tmp_path / 'other')}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for option, message in [
            (f"-oUserKnownHostsFile={tmp_path}/wrong", "is not the one on record"),
            (f"-oUserKnownHostsFile={tmp_path}/none", "is not known yet"),
            ("-oPubkeyAuthentication=no", "The login to board failed"),
            (f"-p{closed.getsockname()[1]}", "board refused the connection"),
        ]:
            with pytest.raises(TargetError, match=message):
                _ = start(ssh=sshd.destination(option)).label
    with pytest.raises(TargetError, match="no Python on board at '~/bin/python'"):
        _ = start(ssh=sshd.destination(), python="~/bin/python").label


def test_a_prompt_reaches_the_terminal_once(sshd, tmp_path):
    config = tmp_path / "config"
    config.write_text((sshd.folder / "ssh_config").read_text().replace("/key\n", "/locked_key\n"))
    program = (
        "import fcntl, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
        "from opblame.clock import Clock\nfrom opblame.request import Side\n"
        "from opblame.targets.connect import connect\n"
        f"side = Side(spec='onnxruntime', ssh='-F {config} board', python=sys.executable)\n"
        "with connect(side, Clock(120)) as a, connect(side, Clock(120)) as b: print(a.device, b.device, 'done')"
    )
    keyboard, terminal = pty.openpty()

    def screen_until(text):
        shown = b""
        while text not in shown:
            assert select.select([keyboard], [], [], 120)[0], shown
            shown += os.read(keyboard, 4096)
        return shown

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **streams) as process:
        os.close(terminal)
        screen_until(b"passphrase")
        os.write(keyboard, b"open sesame\n")
        rest = screen_until(b"done")
    os.close(keyboard)
    assert process.returncode == 0 and b"cpu cpu" in rest and b"passphrase" not in rest
