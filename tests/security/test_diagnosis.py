import pytest

from agentdeck.security.sandbox.linux.diagnosis import explain_bwrap_failure
from tests.support.machines import lay_out

NOT_PERMITTED = "bwrap: No permissions to create a new namespace, likely because the kernel does not allow"
DENIED = "bwrap: Creating new namespace failed: Permission denied"
APPARMOR = {"/sys/module/apparmor/parameters/enabled": "Y\n"}
CONTAINER = APPARMOR | {
    "/proc/self/status": "Name:\tpython\nSeccomp:\t2\n",
    "/proc/self/attr/apparmor/current": "docker-default (enforce)\n",
}


@pytest.mark.parametrize(
    ("said", "machine", "cause"),
    [
        (NOT_PERMITTED, CONTAINER, "A seccomp filter"),
        (NOT_PERMITTED, {"/proc/sys/kernel/unprivileged_userns_clone": "0\n"}, "Only root may"),
        (NOT_PERMITTED, {}, "The kernel refuses them inside a chroot"),
        (DENIED, APPARMOR, "AppArmor restricts"),
        (DENIED, {}, "Run `agentdeck doctor`"),
        ("bwrap: Failed to make / slave: Permission denied", CONTAINER, "agentdeck runs under the AppArmor"),
        (
            "bwrap: /proc/sys/user/max_*_namespaces exceeded (ENOSPC)",
            CONTAINER,
            "User namespaces are switched",
        ),
    ],
)
def test_what_refuses_the_namespace_is_named(tmp_path, said, machine, cause):
    explanation = explain_bwrap_failure(said, "/usr/bin/bwrap", lay_out("debian", tmp_path, machine))
    assert explanation.splitlines()[1].startswith(cause)
