"""What depends on the kernel, on its security modules, or on how the distribution has set them up."""

import json
import re

import pytest

from agentdeck.security.sandbox.linux.diagnosis import RESTRICTED_PROFILE_FIX
from tests.support.guest import PATIENCE

pytestmark = [pytest.mark.guests, pytest.mark.timeout(3600)]
debian_13_only = pytest.mark.parametrize("machine", ["debian-13"], indirect=True)

IMAGE = """
mkdir -p image/{bin,tmp,etc}; cp /bin/busybox /usr/bin/git image/bin
for name in $(busybox --list); do [ -e image/bin/$name ] || ln -s busybox image/bin/$name; done
cp --parents -L $(ldd /usr/bin/git | grep -o '/[^ ]*') image
tar -cC image . | podman import -q - localhost/tiny
"""


def passes(guest, arguments):
    """Runs some of this suite's own tests there."""
    patient = f"TESTS_DEADLINE={PATIENCE} /opt/agentdeck/bin/python -m pytest --timeout 0"
    command = f"cd /opt/checkout; {patient} -q --tb=short -m 'not full' {arguments}"
    assert re.search(r"^\d+ passed", guest.ok(command, timeout=3000), re.MULTILINE)


def findings(guest):
    return {each["check"]: each for each in json.loads(guest.run("cd shop; agentdeck doctor --json").stdout)}


def test_tracing_changes_nothing_and_misses_nothing(guest):
    guest.admin("sysctl kernel.yama.ptrace_scope=0")  # or no debugger could attach, outside or inside
    passes(guest, "tests/security/test_trace_changes_nothing.py")
    passes(guest, "tests/security/test_trace.py -k 'status_duration or failed_attempts or threads or script'")


@debian_13_only
@pytest.mark.parametrize("race", ["exec", "exit"])
def test_no_race_with_a_signal_is_lost_in_10000_rounds(guest, race):
    guest.ok("cc -w -pthread -o shop/races /opt/checkout/tests/support/programs/races.c")
    assert guest.ok(f"cd shop; agentdeck run -- ./races {race} 10000", timeout=3000) == "0 of 10000 failed\n"


@pytest.mark.parametrize(("scope", "backend"), [(1, "bwrap"), (1, "none"), (2, "bwrap")])
def test_programs_are_traced_under_yama(guest, scope, backend):
    guest.admin(f"sysctl kernel.yama.ptrace_scope={scope}")
    try:
        guest.ok(f"cd shop; agentdeck new a --sandbox {backend} -- sh -c '/bin/echo hello; kill -KILL $$'")
        guest.ok("agentdeck wait a --for exited")
    finally:
        guest.admin("sysctl kernel.yama.ptrace_scope=0")
    trace = [json.loads(line) for line in guest.ok("agentdeck trace a --json").splitlines()]
    assert [(line["argv"][0], line["exit_code"]) for line in trace] == [("sh", 137), ("/bin/echo", 0)]


@pytest.mark.parametrize(
    ("limit", "runaway", "reason"),
    [
        ('memory = "60M"', "dd if=/dev/zero of=/dev/null bs=200M count=1", "more than 60M of memory"),
        ("processes = 20", "for i in $(seq 40); do sleep 600 & done", "more than 20 processes"),
    ],
)
def test_the_kernel_holds_the_limits(guest, limit, runaway, reason):
    guest.ok(f"mkdir -p .config/agentdeck; echo '[sandbox.limits]\n{limit}' > .config/agentdeck/config.toml")
    guest.ok(f"cd shop; agentdeck new a -- sh -c 'cat /proc/self/cgroup; read line; {runaway} && echo GREW'")
    guest.until("agentdeck screen a | grep '/agentdeck-.*\\.scope/agent'")
    assert guest.ok("cat /proc/$(pgrep -nx agentdeck-trace)/cgroup").endswith(".scope/runner\n")
    guest.ok("agentdeck send a '' --enter; agentdeck wait a --for stopped,exited")
    assert reason in guest.ok("agentdeck ls") and "GREW" not in guest.ok("agentdeck screen a")


def test_podman_with_crun(guest):
    guest.ok(IMAGE)
    script = "echo $(id -u) > id.txt; cat ~/note.txt >> id.txt; git add .; git commit -qm Inside; sleep 9999"
    guest.ok("echo held > note.txt")
    guest.ok(
        f"cd shop; agentdeck new a --sandbox podman --image localhost/tiny --runtime crun -- sh -c '{script}'"
    )
    assert "crun" in guest.ok("podman inspect --format '{{.OCIRuntime}}' $(podman ps -q)")
    guest.until("agentdeck inbox | grep note.txt")
    guest.ok(f"agentdeck approve {json.loads(guest.ok('agentdeck inbox --json'))[0]['id']}")
    guest.until("git -C shop log agentdeck/a | grep Inside")
    assert guest.ok("git -C shop show agentdeck/a:id.txt") == "0\nheld\n"
    assert "git commit" in guest.ok("agentdeck trace a")
    guest.ok("agentdeck stop a")
    guest.until('test -z "$(podman ps -aq)"')


@debian_13_only
def test_apparmor_is_named_when_it_refuses_and_its_own_profile_mends_that(guest):
    refusing = "abi <abi/4.0>, profile refusing /usr/bin/bwrap { file, capability, deny userns, }"
    guest.admin(f"echo '{refusing}' > /run/refusing; apparmor_parser --replace /run/refusing")
    try:
        refusal = guest.run("cd shop; agentdeck run -- true").stdout
    finally:
        guest.admin("apparmor_parser --remove /run/refusing")
    assert "AppArmor" in refusal and RESTRICTED_PROFILE_FIX in refusal and "sysctl" not in refusal

    guest.admin(
        "\n".join(line for line in RESTRICTED_PROFILE_FIX.splitlines() if re.match(" *sudo (?!apt)", line))
    )
    try:
        assert "bwrap" in guest.ok("bwrap --bind / / cat /proc/self/attr/current")
        assert "bwrap (enforce)" in guest.admin("cat /sys/kernel/security/apparmor/profiles")
        assert findings(guest)["sandbox"]["status"] == "ok"
        guest.ok("cd shop; agentdeck probe")
        guest.ok("cd shop; agentdeck new a -- sh -c 'touch x; git add x; git commit -qm X'")
        guest.ok("cd shop; agentdeck wait a --for exited; agentdeck merge a; test -e x")
    finally:
        guest.admin("cd /etc/apparmor.d; apparmor_parser --remove bwrap-*; rm bwrap-*")


def test_a_user_whom_only_systemd_knows_has_a_name_inside(guest):
    user = {
        "userName": "remote",
        "uid": 60123,
        "gid": 60123,
        "homeDirectory": "/home/remote",
        "shell": "/bin/bash",
    }
    group = {"groupName": "remote-staff", "gid": 60123}
    guest.admin(f"""
        mkdir -p /run/userdb; cd /run/userdb
        echo '{json.dumps(user)}' > remote.user; ln -sf remote.user 60123.user
        echo '{json.dumps(group)}' > remote-staff.group; ln -sf remote-staff.group 60123.group
        install -d -o remote -g remote-staff /home/remote /home/remote/project
    """)
    become = "cd /home/remote/project; setpriv --reuid remote --regid remote-staff --clear-groups --reset-env"
    script = "whoami; id -gn; ssh -TG example.test | grep ^user.remote"
    assert guest.admin(f"{become} agentdeck run -- sh -c '{script}'") == "remote\nremote-staff\nuser remote\n"


def test_doctor_finds_no_fault_on_a_stock_machine(guest):
    assert [each for each in findings(guest).values() if each["status"] != "ok"] == []
