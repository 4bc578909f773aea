"""Starts `sluice dashboard` as a person would, and Debian's Chromium to look at it."""

import contextlib
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

from playwright.sync_api import sync_playwright

from sluice.core.errors import SluiceError
from sluice.lab import commands
from tests import support

DESKTOP, PHONE = {"width": 1360, "height": 860}, {"width": 390, "height": 844}
# A name that somebody else has pointed at loopback. No other name resolves.
REBOUND = "elsewhere.test"
_RESOLVING = f"MAP {REBOUND} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Served:
    def __init__(self, process, output, port):
        self.process, self.port, self.url = process, port, f"http://127.0.0.1:{port}/"
        self._output = output

    @property
    def output(self):
        return self._output.read_text()

    @property
    def link(self):
        """The last one that was printed."""
        return re.findall(r"http\S+", self.output)[-1]


@contextlib.contextmanager
def dashboard(kubeconfig, *flags):
    port = support.free_port()
    words = ["dashboard", f"--kubeconfig={kubeconfig}", f"--address=127.0.0.1:{port}", *flags]
    with tempfile.NamedTemporaryFile("w") as log:
        argv = [sys.executable, "-m", "sluice.cli", *words]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        served = Served(process, pathlib.Path(log.name), port)
        try:
            commands.wait_for(
                "the dashboard", lambda: process.poll() or served.url in served.output
            )
            assert process.poll() is None, served.output
            yield served
        finally:
            process.terminate()
            process.wait(20)
        assert "Traceback" not in served.output, served.output


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        raise SluiceError("This needs Chromium. Install it: apt-get install chromium")
    flags = [f"--host-resolver-rules={_RESOLVING}", "--no-proxy-server"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=flags)
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def tab(browser, **options):
    """In a new profile. An error in the page's scripts fails whoever uses it."""
    errors = []
    with browser.new_context(**{"viewport": DESKTOP, **options}) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        yield page
    assert errors == []


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
