"""What the seeded kill rounds kill. Each scene is one kind of victim."""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("base", "commands", "containers", "landing", "lasting"))
)
