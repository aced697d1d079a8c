import pytest

from tests.support.guest import Guest

_ACCOUNT = """
git config --global user.name Dev; git config --global user.email dev@example.test
git init -qb main shop; cd shop; echo hello > README.md; git add .; git commit -qm Start
"""


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """A boot takes minutes, so all the tests of one machine run together."""
    items.sort(key=lambda item: item.callspec.params["machine"] if item.get_closest_marker("guests") else "")


@pytest.fixture(scope="session", params=["debian-12", "debian-13"])
def machine(request):
    guest = Guest(request.param)
    yield guest
    guest.close()


@pytest.fixture
def guest(machine):
    """The machine, with a repository ~/shop and nothing else of an earlier test's."""
    machine.ok(_ACCOUNT)
    yield machine
    machine.admin("""
        loginctl disable-linger dev || true
        loginctl terminate-user dev || true
        while pkill -KILL -u dev; do sleep 1; done
        find /home/dev -mindepth 1 -maxdepth 1 ! -name .ssh -exec rm -rf {} +
    """)
