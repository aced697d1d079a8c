"""What is special to containers, on an image with no Python. tests/support/backends.py runs the rest."""

import os
import signal

import pytest

from agentdeck.api.agent import Container
from agentdeck.api.errors import UserError
from agentdeck.machine.containers import describe_image, with_image
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.system.linux.libc import NUMBER
from tests.support import images
from tests.support.registry import Registry
from tests.support.servers import Site
from tests.support.tmux import Tmux
from tests.support.waiting import eventually
from tests.support.world import git, pids_running

pytestmark = pytest.mark.parametrize("world", ["basic"], indirect=True)

BUILD_PACKAGE = r"""
mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin && cd /tmp && printf '#!/bin/sh\necho packaged\n' > p/usr/bin/tool
printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: T\nDescription: t\n' > p/DEBIAN/control
printf '#!/bin/sh\nchown _apt:mail /usr/bin/tool\n' > p/DEBIAN/postinst
chmod 755 p/usr/bin/tool p/DEBIAN p/DEBIAN/postinst && dpkg-deb -b p tool.deb
"""


def refusal(world, *options):
    done = world.run("new", "a", *options)
    assert done.returncode == 1
    assert (world.ok("ls", "--json"), world.store.containers()) == ("[]\n", [])
    assert git(world.repo, "branch", "--list", "agentdeck/*") == ""
    return done.stderr


def test_an_agent_is_held_traced_and_commits_files_that_are_the_users(world, monkeypatch):
    note = world.write("docs/note", "canary\n")
    with Site("the rules") as web:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{web.port}")
        fetch = f"cat {note} && curl -so rules http://docs.example.test/ && chown 42:8 rules"
        world.new(
            "a", f"! command -v python3 && {fetch} && git add . && git commit -m $FROM_IMAGE; sleep 600"
        )
        for target in (str(note), "docs.example.test:80"):
            request = world.request()
            assert request["target"] == target
            world.ok("approve", request["id"])
        eventually(lambda: git(world.repo, "log", "-1", "--format=%s", "agentdeck/a") == "yes")
    assert {(path.stat().st_uid, path.stat().st_gid) for path in world.worktree("a").iterdir()} == {
        (os.getuid(), os.getgid())
    }
    assert ["git", "add", "."] in [line.get("argv") for line in world.trace("a")]
    assert (world.agent("a")["sandbox"], world.agent("a")["image"]) == ("podman", world.image)
    assert "FAIL" not in world.ok("probe", "a")


def test_packages_outlast_a_stop_and_damage_stays_in_one_container(world):
    world.idle("a")
    installed = world.inside(
        "a", f"{BUILD_PACKAGE}\napt-get install -y ./tool.deb && rm -r /usr/bin/curl /usr/bin/dash"
    )
    assert installed.code == 0, installed.output
    world.ok("stop", "a")
    assert world.store.containers() == []

    world.ok("resume", "a")
    assert world.inside("a", "test ! -e /usr/bin/curl && . /usr/bin/tool").output == "packaged\n"
    assert len(world.store.containers()) == 1
    world.ok("rm", "a")
    assert world.store.containers() == []

    world.idle("a")
    assert world.inside("a", "test -e /usr/bin/curl -a ! -e /usr/bin/tool").code == 0

    assert world.inside("a", "touch /var/cache/apt/archives/partial/kept").code == 0
    world.ok("stop", "a")
    directory = AgentDir.for_key(list_agents()[0][0].key)
    assert world.outside(f"chmod -R u+rwX {directory.path}").code != 0  # a part has another owner
    directory.delete()
    assert not directory.path.exists()


def test_a_killed_runner_leaves_no_container_even_if_the_agent_suspends_all(world):
    marker = f"600.{os.getpid()}"
    world.new("a", f"(trap '' HUP; sleep {marker} &); kill -STOP -1; echo ready; sleep 600")
    world.see("a", "ready")
    assert world.store.containers() and pids_running(marker)
    os.kill(world.agent("a")["runner_pid"], signal.SIGKILL)
    eventually(lambda: not world.store.containers() and not pids_running(marker))


def test_its_privileges_end_at_the_containers_files(world, monkeypatch):
    monkeypatch.setenv("SHELL", "/usr/bin/zsh")
    world.write("key", "canary-0123456789\n")
    world.configure('[sandbox.files.secrets]\nKEY_FILE = "~/key"\n')
    world.idle("a")
    status = world.inside("a", "grep -E '^(CapBnd|NoNewPrivs)' /proc/self/status").output.split()
    assert status == ["CapBnd:", "000000000000000a", "NoNewPrivs:", "1"]

    kernel = (
        "/proc/sys/{kernel/core_pattern,user/max_user_namespaces} /proc/sysrq-trigger /sys/devices/system"
    )
    assert world.inside("a", f"for p in /usr {kernel}; do test -w $p && echo $p; done").output == "/usr\n"

    def errno(call, *arguments):
        return f"perl -e 'syscall({', '.join(map(str, (NUMBER[call], *arguments)))}); print 0 + $!'"

    personality = 92 if os.uname().machine == "aarch64" else 135
    acts = [
        f"perl -e 'exit(syscall({personality}, 0x400000) < 0)'",  # only Podman's profile refuses this one
        f"test $({errno('keyctl', 9999)}) != 38",
        f"test $({errno('unshare', 0x10000000)}) = 0",
        "cat /proc/$FIRST/environ",
    ]
    assert [act for act in acts if world.inside("a", f"FIRST=1; {act}").code == 0] == []
    assert [act for act in acts if world.outside(f"FIRST=$$; {act}").code != 0] == []

    assert world.inside("a", "cat $KEY_FILE").output == "canary-0123456789\n"
    assert "canary-0" not in world.store.podman("inspect", *world.store.containers())
    assert world.ok("shell", "a", input="echo $0") == "/bin/bash\n"  # the image has no zsh
    assert "is the image's" in world.run("allow", "a", "--read", "/usr/share").stderr


def test_what_the_image_lacks_is_named(world):
    assert f"The image {world.image} lacks claude" in refusal(world, "--agent", "claude")
    bare = world.store.image("bare", images.SHELL_ONLY)
    assert f"The image {bare} lacks git" in refusal(world, "--image", bare, "--", "sh")


@pytest.mark.full
def test_an_image_with_no_shell_is_refused(world):
    assert "has no /bin/sh" in refusal(
        world, "--image", world.store.image("empty", ["base-files"]), "--", "sh"
    )


@pytest.mark.full
def test_a_runtime_is_chosen_by_path_and_one_that_fails_names_one_that_works(world):
    wrapper = world.write("bin/mine", f'#!/bin/sh\ntouch {world.home}/used\nexec runc "$@"\n', 0o755)
    broken = world.write("bin/broken", "#!/bin/sh\nexit 1\n", 0o755)
    message = refusal(world, "--runtime", broken, "--", "sh")
    advised = message.partition("Pass --runtime ")[2].partition(",")[0]
    world.idle("advised", "--runtime", advised)
    world.idle("own", "--runtime", wrapper)
    assert (world.home / "used").exists()


@pytest.mark.full
def test_probe_and_doctor_try_a_container(world):
    assert "FAIL" not in world.ok("probe")
    assert "a trial with podman started" in world.ok("doctor")


@pytest.mark.full
def test_the_form_shows_the_image_and_what_differs(world):
    digest = world.store.podman("image", "inspect", "--format={{.Digest}}", world.image)
    with Tmux.dashboard(world, size=(170, 50)) as tmux:
        tmux.command("c")
        tmux.see(digest[:19], "root")


def test_a_missing_image_is_described_and_then_pulled_with_progress(world):
    with Registry(4 << 20) as registry:
        world.write(
            ".config/containers/registries.conf",
            f'[[registry]]\nlocation = "{registry.host}"\ninsecure = true\n',
        )
        image, said = f"{registry.host}/tools:1", []
        assert describe_image(image) == f"{registry.digest[:19]}, 4M to download"

        def progress(line):
            said.append(line)
            if "2.0MiB / 4.0MiB" in line:
                registry.go_on.set()

        pulled = with_image(Container(image=image), progress)
        assert registry.go_on.is_set() and "\\x1b" not in "".join(said), said
        assert pulled.image_id == world.store.podman("image", "inspect", "--format={{.Id}}", image)
        assert describe_image(image).endswith(", 4M")

        with pytest.raises(UserError, match="Cannot look up"):
            describe_image(f"{registry.host}/tools:2")
        assert "Cannot pull" in refusal(world, "--image", f"{registry.host}/tools:2", "--", "sh")
