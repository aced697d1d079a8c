"""The files that describe other machines, however they were saved and whatever the locale."""

import os
import subprocess
import sys

from agentdeck.api.fleet import Address
from agentdeck.client.registry import add_machine, read_machines
from agentdeck.system import paths


def test_the_list_of_machines_may_gain_a_byte_order_mark(home):
    address = Address(ssh="me@big.example.test")
    add_machine("big", address)
    file = paths.config_dir() / "machines.json"
    file.write_text(file.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert read_machines() == {"big": address}


def test_what_kubectl_prints_is_read_whole_in_an_ascii_locale(home):
    (home / "pod.json").write_text("Café", "utf-8")
    script = "from agentdeck.client.cluster.kubectl import run; print(ascii(run(['cat', 'pod.json'])))"
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=home, env=environment, text=True)
    assert printed.strip() == ascii("Café")
