"""Maven with a company's mirror, which wants the login in the user's settings."""

from base64 import b64encode

import pytest

from tests.support.servers import Server, read_head
from tests.support.world import git

POM = """<project><modelVersion>4.0.0</modelVersion>{}
<groupId>test.example</groupId><artifactId>{}</artifactId><version>1</version><packaging>pom</packaging>
</project>"""
PARENT = """<parent><groupId>test.example</groupId><artifactId>parent</artifactId><version>1</version>
<relativePath/></parent>"""
SETTINGS = """<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
<servers><server><id>own</id><username>me</username><password>CANARY-maven</password></server>
<server><id>no-url</id><username>me</username><password>CANARY-unused</password></server></servers>
<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>http://127.0.0.1:{}/all</url></mirror></mirrors>
</settings>"""


def serve(sock):
    head, body = read_head(sock), POM.format("", "parent")
    status = "200 OK" if b".pom " in head else "404 Not Found"
    if b64encode(b"me:CANARY-maven") not in head:
        status = '401 Unauthorized\r\nWWW-Authenticate: Basic realm="mirror"'
    sock.sendall(
        f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()
    )


@pytest.mark.full
def test_the_mirror_is_on_the_card_and_its_password_stays_outside(world):
    world.write(world.repo / "pom.xml", POM.format(PARENT, "child"))
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Maven")
    # Java ignores a fake HOME.
    world.write(".mavenrc", f'MAVEN_OPTS="-XX:TieredStopAtLevel=1 -Duser.home={world.home}"\n')
    with Server(serve) as mirror:
        world.write(".m2/settings.xml", SETTINGS.format(mirror.port))
        assert "the package index of Maven" in world.ok("set-up")
        world.ok("set-up", "--accept")
        world.idle("a")
        done = world.inside("a", "mvn -B validate; cat ~/.m2/settings.xml", "approve")
    assert "BUILD SUCCESS" in done.output and "CANARY" not in done.output, done.output
    assert [kind for kind, _ in done.asked] == ["credential"]
    world.ok("allow", "a", "--read", world.home / ".m2/settings.xml")
    assert "CANARY-unused" in world.inside("a", "cat ~/.m2/settings.xml").output
