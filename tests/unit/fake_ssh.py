"""An SSH server on loopback, which runs its commands here, as the tests' own account."""

import contextlib
import io
import os
import socket
import subprocess
import sys
import threading

import paramiko

from sluice.core.remote import ssh
from slurm_bridge.runner import threads


def new_private_key():
    paramiko.ECDSAKey.generate().write_private_key(text := io.StringIO())
    return text.getvalue()


class FakeSshServer(paramiko.ServerInterface):
    def __init__(self, home):
        self.processes, self.commands, self._home = [], [], home
        self.accepts_keys = True
        # Shell code that runs before each command.
        self.login_script = ""
        self.key = paramiko.ECDSAKey.generate()
        self.listener = socket.create_server(("127.0.0.1", 0))
        threads.start(self._accept)

    def target(self):
        """As root, so that nothing asks for sudo."""
        host_key = f"{self.key.get_name()} {self.key.get_base64()}"
        where = self.listener.getsockname()
        return ssh.Target(*where, "root", new_private_key(), host_key, sys.executable)

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        for process in self.processes:
            process.kill()

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_SUCCESSFUL if self.accepts_keys else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.commands.append(command.decode())
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {"HOME": self._home, "PATH": os.defpath}
        script = f"{self.login_script}\nexec {command.decode()}"
        process = subprocess.Popen(script, shell=True, env=env, bufsize=0, **pipes)
        self.processes.append(process)
        threads.start(self._feed, channel, process)
        threads.start(self._serve, channel, process)
        return True

    def _feed(self, channel, process):
        with process.stdin:
            _pump(channel.recv, process.stdin.write)

    def _serve(self, channel, process):
        errors = threads.start(_pump, process.stderr.read, channel.sendall_stderr)
        _pump(process.stdout.read, channel.sendall)
        errors.join()
        # After a round trip, or the close could overtake the answer to the request for a command.
        with contextlib.suppress(OSError, EOFError):
            channel.send_exit_status(process.wait() % 256)
            channel.shutdown_write()
            channel.transport.global_request("keepalive@openssh.com")
            channel.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                transport = paramiko.Transport(self.listener.accept()[0])
                transport.add_server_key(self.key)
                transport.start_server(threading.Event(), self)


def _pump(read, write):
    with contextlib.suppress(OSError, EOFError):
        while data := read(4096):
            write(data)
