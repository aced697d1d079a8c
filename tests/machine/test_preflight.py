import pytest

from agentdeck.api.agent import Backend
from agentdeck.api.errors import UserError
from agentdeck.machine.preflight import check_backend


def test_a_processor_with_unknown_syscall_numbers_is_refused(monkeypatch):
    check_backend(Backend.NONE)
    monkeypatch.setattr("agentdeck.system.linux.libc.MACHINE", "riscv64")
    with pytest.raises(UserError, match="cannot run on riscv64"):
        check_backend(Backend.NONE)
