import os

import pytest


@pytest.mark.guard
def test_podman_is_refused_to_root_and_to_root_alone(world):
    done = world.run("new", "a", "--sandbox", "podman", "--image", "example.test/tools", "--dry-run")
    assert (done.returncode, "Rootful Podman is refused" in done.stderr) == (os.getuid() == 0,) * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--sandbox", "podman"], "needs an image"),
        (["--sandbox", "podman", "--image=--privileged"], "is not the name of an image"),
        (["--sandbox", "podman", "--image", "tools", "--runtime", "./runc"], "is no OCI runtime"),
        (["--image", "tools"], "--image goes with --sandbox podman"),
    ],
)
def test_bad_options_are_refused_before_podman_runs(world, options, expected):
    done = world.run("new", "a", *options, "--", "sh")
    assert done.returncode == 1 and expected in done.stderr
    assert not (world.home / ".local").exists()
