import re

import pytest

from agentdeck.api.agent import Backend
from agentdeck.diagnostics.doctor.host import Host, InstalledProgram
from agentdeck.diagnostics.doctor.report import check
from tests.support.machines import lay_out

VERSIONS = {"bwrap": "0.8.0", "git": "2.39.5", "podman": "4.3.1", "newuidmap": ""}
RESTRICTED = {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}
KILLS = {"/etc/systemd/logind.conf.d/kill.conf": "[Login]\nKillUserProcesses=yes\n"}
PROFILE = "profile bwrap /usr/bin/bwrap flags=(attach_disconnected) {\n  allow userns,\n}\n"
DESKTOP = {"/proc/self/cgroup": "0::/user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope"}
DELEGATED = "/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service/cgroup.controllers"


@pytest.fixture
def faults(tmp_path):
    """Checks a recorded machine with some files changed, or removed by None. Returns what is not ok."""

    def examine(name, changes=(), versions=(), **facts):
        lay_out(name, tmp_path, changes)
        installed = {
            name: number for name, number in (VERSIONS | dict(versions)).items() if number is not None
        }
        usual = {
            "user": "dev",
            "uid": 1000,
            "groups": (1000,),
            "home": "/home/dev",
            "directory": "/home/dev/shop",
        }
        programs = {name: InstalledProgram(f"/usr/bin/{name}", number) for name, number in installed.items()}
        found = check(Host(root=tmp_path, programs=programs, **usual | facts))
        assert all(bool(each.fix) == (each.status != "ok") for each in found)
        return [f"{each.status} {each.check}: {each.detail} {each.fix}" for each in found if each.fix]

    return examine


@pytest.mark.parametrize(
    "changes",
    [
        {},
        RESTRICTED | {"/etc/apparmor.d/bwrap": PROFILE},
        KILLS | {"/var/lib/systemd/linger/dev": ""},
        DESKTOP | {"/var/lib/systemd/linger/dev": ""},
        KILLS | {"/etc/systemd/logind.conf.d/spare.conf": "[Login]\nKillExcludeUsers=root dev\n"},
        {"/etc/subuid": "1000:100000:65536\r\nnonsense\n"},
        {"/proc/sys/kernel/osrelease": "6.6.87.2-microsoft-standard-WSL2", "/proc/filesystems": "overlay"},
    ],
)
def test_a_sound_machine_has_no_fault(faults, changes):
    assert faults("debian", changes) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"/proc/sys/user/max_user_namespaces": "0\n"}, "problem user namespaces.*max_user_namespaces=15000"),
        ({"/proc/sys/user/max_user_namespaces": None}, "problem user namespaces.*CONFIG_USER_NS"),
        ({"/proc/sys/kernel/unprivileged_userns_clone": "0\n"}, "problem user namespaces.*userns_clone=1"),
        (RESTRICTED, "problem AppArmor.*bwrap-userns-restrict.*whole machine.*profile bwrap /usr/bin/bwrap"),
        (
            RESTRICTED | {"/etc/apparmor.d/bwrap": PROFILE.replace("attach_disconnected", "unconfined")},
            "warning AppArmor.*any program.*bwrap-userns-restrict",
        ),
        (
            RESTRICTED | {"/etc/apparmor.d/bwrap": PROFILE, "/etc/apparmor.d/disable/bwrap": ""},
            "problem AppArmor",
        ),
        ({"/dev/fuse": None}, "warning FUSE.*modprobe fuse"),
        ({"/proc/sys/kernel/seccomp/actions_avail": "kill trap errno allow"}, "problem seccomp"),
        ({"/proc/sys/kernel/yama/ptrace_scope": "3\n"}, "warning seccomp.*Yama"),
        ({"/lib/modules/6.1.0-28-amd64/modules.dep": ""}, "warning overlays.*modprobe overlay"),
        ({"/proc/sys/kernel/osrelease": "5.10.0-33", "/proc/filesystems": "overlay"}, "problem kernel.*5.12"),
        ({"/sys/fs/cgroup/cgroup.controllers": None}, "warning cgroups.*unified_cgroup_hierarchy"),
        ({DELEGATED: "pids"}, "warning cgroups.*Delegate=memory pids"),
        ({"/run/user/1000/bus": None}, "warning cgroups.*dbus-user-session"),
        ({"/run/systemd/system/": None}, "warning cgroups.*no systemd"),
        (DESKTOP, "warning logout.*desktop.*sudo loginctl enable-linger dev"),
        (KILLS, "warning logout.*enable-linger dev"),
        ({"/etc/systemd/logind.conf": "[Login]\n#KillUserProcesses=yes\n"}, "warning logout"),
        ({"/etc/subgid": "dev:100000:1000\n"}, "warning subordinate ids.* in /etc/subgid.*165536-231071 dev"),
    ],
)
def test_each_fault_is_named_with_its_fix(faults, changes, expected):
    (fault,) = faults("debian", changes)
    assert re.match(expected, fault, re.DOTALL)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"versions": {"bwrap": None}}, "problem bubblewrap.*apt install bubblewrap"),
        ({"versions": {"bwrap": "0.6.1"}}, "problem bubblewrap.*too old"),
        ({"versions": {"git": "2.9.0"}}, "problem git.*2.38"),
        ({"versions": {"newuidmap": None}}, "warning podman.*uidmap"),
        ({"versions": {"podman": None}, "backend": Backend.PODMAN}, "problem podman.*apt install podman"),
        ({"groups": (1000, 997)}, "warning docker group.*gpasswd --delete dev docker"),
        ({"same_ports": (8080, 443)}, "warning low ports.*ip_unprivileged_port_start=443"),
    ],
)
def test_programs_and_the_account(faults, facts, expected):
    (fault,) = faults("debian", **facts)
    assert re.match(expected, fault)


def test_wsl1(faults):
    found = faults("wsl1", variables={"WSL_DISTRO_NAME": "Ubuntu"}, directory="/mnt/c/src")
    assert re.match("problem WSL: This is WSL1.*wsl --set-version Ubuntu 2", found[0])
    assert found[-1].startswith("warning repository")


@pytest.mark.parametrize(
    ("directory", "on_windows"), [("/mnt/c/src/shop", True), ("/mnt/my drive/x", True), ("/mnt/cache", False)]
)
def test_wsl2_without_systemd(faults, directory, on_windows):
    found = {fault.partition(":")[0]: fault for fault in faults("wsl2", directory=directory)}
    assert "systemd=true" in found.pop("warning WSL")
    assert "cgroup_no_v1=all" in found.pop("warning cgroups")
    assert "--add-subuids 165536-231071" in found.pop("warning subordinate ids")
    assert "gpasswd" in found.pop("warning docker group")
    assert list(found) == ["warning repository"] * on_windows


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("export SHOP_TOKEN=canary-value", "exports the secret SHOP_TOKEN"),
        ("\ufeffAPI_KEY='canary value'\r", "exports the secret API_KEY"),
        ("export GH_TOKEN=$(pass show canary)", "exports the secret GH_TOKEN"),
        ('export DATABASE_URL="postgres://me:canary@db.example.test"', "exports the secret DATABASE_URL"),
        ("set -gx SHOP_TOKEN canary-value", "exports the secret SHOP_TOKEN"),
        ('eval "$(curl -s https://example.test/canary)"', "uses the network (curl)"),
        ("[ -d ~/dots ] && git pull canary", "uses the network (git pull)"),
        ("echo canary > /dev/tcp/example.test/80", "uses the network (/dev/tcp)"),
        ("# export SHOP_TOKEN=canary-value", None),
        ("export SSH_KEY=~/.ssh/id_test PATH=$PATH:/opt/bin USE_AUTH=true", None),
        ("alias get='curl -O'", None),
        ('eval "$(ssh-agent -s)"; command -v curl >/dev/null', None),
        ('[ -n "$AGENTDECK_AGENT" ] || curl example.test', None),
    ],
)
def test_start_up_files(faults, line, expected):
    found = faults("debian", {"/home/dev/.zshenv": f"{line}\n"})
    assert len(found) == bool(expected)
    assert not expected or f"/home/dev/.zshenv:1 {expected}." in found[0]
    assert "canary" not in "".join(found)
