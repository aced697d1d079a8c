"""Java at a host that a token belongs to, where it meets the sandbox's own certificate."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.security.credentials.java_trust import certificates_in, store_of

GET = """class Get { public static void main(String[] urls) throws Exception { for (String url : urls) {
    var connection = new java.net.URL(url).openConnection();
    connection.setRequestProperty("Authorization", "Bearer " + System.getenv("REPO_TOKEN"));
    System.out.write(connection.getInputStream().readAllBytes()); System.out.println();
}}}"""
CONFIG = """
[sandbox]
network.allow = ["*.example.test"]
logins.allow = ["read from repo.example.test"]
credentials.repo = { hosts = ["repo.example.test"], variable = "REPO_TOKEN" }
"""


@given(st.lists(st.binary(max_size=9), max_size=3), st.integers(0, 120), st.binary(max_size=8))
def test_a_store_gives_back_its_certificates_and_a_damaged_one_no_error(tmp_path, certificates, at, damage):
    content, store = store_of(certificates), tmp_path / "cacerts"
    store.write_bytes(content)
    assert certificates_in(store) == certificates
    store.write_bytes(content[:at] + damage + content[at + 4 :])
    assert all(each in store.read_bytes() for each in certificates_in(store))


def own_java(world, provider, kind):
    """One in the home. Its store has the authority of the user's company, and a private key."""
    system, java = Path("/usr/bin/java").resolve().parent.parent, world.home / "tools/java"
    for part in ("bin", "conf", "lib"):
        left_out = shutil.ignore_patterns("modules", "cacerts", "*.jsa", "src.zip", "ct.sym")
        shutil.copytree(system / part, java / part, ignore=left_out, ignore_dangling_symlinks=True)
    (java / "lib/modules").symlink_to(system / "lib/modules")
    store = ("-keystore", java / "lib/security/cacerts", "-storetype", kind, "-storepass", "changeit")
    for act in (
        ("-importcert", "-alias", "company", "-noprompt", "-file", provider.authority),
        ("-genkeypair", "-keyalg", "EC", "-dname", "CN=CANARY-key", "-keypass", "changeit"),
    ):
        subprocess.run(["keytool", *act, *store], check=True, capture_output=True)
    os.environ["PATH"] = f"{java}/bin:{os.environ['PATH']}"


@pytest.mark.full
@pytest.mark.parametrize(
    ("world", "java"),
    [(None, "system"), (None, "JKS"), (None, "PKCS12"), (None, "shim"), ("clients", "image")],
    indirect=["world"],
)
def test_java_trusts_the_sandbox_and_all_that_it_did_before(world, provider, java):
    if java in ("JKS", "PKCS12"):
        own_java(world, provider, java)
    elif java == "shim":
        shim = world.write("bin/java", '#!/bin/sh\nexec /usr/bin/java "$@"\n', 0o755)
        os.environ["PATH"] = f"{shim.parent}:{os.environ['PATH']}"
    os.environ["REPO_TOKEN"] = "CANARY-repo"
    world.configure(CONFIG)
    world.idle("a")
    source = world.write(world.worktree("a") / "Get.java", GET)
    subprocess.run(["javac", source], check=True)
    # The system's store lacks the mock hosts' authority.
    hosts = ["repo"] if java == "system" else ["repo", "other"]
    urls = " ".join(f"https://{host}.example.test/" for host in hosts)
    lines = world.inside("a", f"java -cp . Get {urls}").output.splitlines()
    if java in ("shim", "image"):
        assert lines.pop(0).startswith("Picked up JAVA_TOOL_OPTIONS")
    assert lines == ["{}"] * len(hosts)
    sent = [each.headers["authorization"] == "Bearer CANARY-repo" for each in provider.seen]
    assert sent == [host == "repo" for host in hosts]
    if java == "JKS":
        search = "grep -l CANARY-key ~/tools/java/lib/security/cacerts"
        assert (world.inside("a", search).code, world.outside(search).code) == (1, 0)
