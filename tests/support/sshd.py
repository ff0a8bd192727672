"""A real sshd on a loopback port, with throwaway keys."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.workers import eventually


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


@dataclass
class Sshd:
    folder: Path
    port: int

    def destination(self, *options):
        """A value for --ssh. Options given here win over the fixture's own."""
        return shlex.join(["-F", str(self.folder / "ssh_config"), *options, "board"])

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted ")


@contextlib.contextmanager
def running_sshd(folder, path=None):
    """Its logins print a banner and some start-up noise. With a `path`, they find only the programs there."""
    only = f"export PATH={path}; " if path else ""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "This test needs sshd. Install openssh-server."
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # sshd insists on it when root starts it.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {make_key(folder / 'host_key')}")
    (folder / "authorized_keys").write_text(make_key(folder / "key") + make_key(folder / "locked_key", "open sesame"))
    (folder / "banner").write_text("Authorised users only.\n")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/authorized_keys\n"
        f"Banner {folder}/banner\nPidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"KbdInteractiveAuthentication no\nSetEnv HOME={folder}\n"
        f"ForceCommand {only}printf 'Welcome\\n\\377 no newline'; echo 'a warning' >&2; "
        'eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "ssh_config").write_text(
        f"Host board\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\nStrictHostKeyChecking yes\n"
        f"IdentityAgent none\nIdentityFile {folder}/key\nKexAlgorithms curve25519-sha256\n"
    )
    (folder / "log").touch()
    server = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", folder / "log"])
    try:
        assert eventually(lambda: "Server listening" in (folder / "log").read_text()), (folder / "log").read_text()
        yield Sshd(folder, port)
    finally:
        server.terminate()
        server.wait()
