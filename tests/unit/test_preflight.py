import pytest

from agentdeck.deck.preflight import check_backend
from agentdeck.model.agent import Backend
from agentdeck.model.errors import UserError


def test_a_processor_with_unknown_syscall_numbers_is_refused(monkeypatch):
    check_backend(Backend.NONE)
    monkeypatch.setattr("agentdeck.system.libc.MACHINE", "riscv64")
    with pytest.raises(UserError, match="cannot run on riscv64"):
        check_backend(Backend.NONE)
