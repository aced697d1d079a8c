import json
import os

from agentdeck.security.sandbox.podman import images

OURS = "arm64" if os.uname().machine == "aarch64" else "amd64"


def test_the_size_is_that_of_the_image_for_linux_on_this_machine(monkeypatch):
    platforms = {"artifact": None, "windows": {"os": "windows"}, "linux": {"os": "linux"}}
    listed = [
        {"digest": name} | ({"platform": platform | {"architecture": OURS}} if platform else {})
        for name, platform in platforms.items()
    ]
    published = {
        "docker://example.test:5000/tools:1": {"manifests": listed},
        "docker://example.test:5000/tools@windows": {"layers": [{"size": 999}]},
        "docker://example.test:5000/tools@linux": {"layers": [{"size": 1}, {"size": 2}]},
    }
    monkeypatch.setattr(images, "run", lambda line, timeout: json.dumps(published[line[-1]]).encode())
    assert images.find_published("example.test:5000/tools:1").size == 3
