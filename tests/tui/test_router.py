import asyncio
from unittest import mock

from agentdeck.tui.router import Router


def test_a_job_that_ends_late_does_not_release_the_keys_held_for_another():
    async def play():
        unused = mock.Mock()
        router = Router(unused, unused, unused, unused, run_command=unused, set_window_focus=unused)
        paste = router.hold(for_new_pane=False)
        router.resume(paste)  # as when its time runs out
        shell = router.hold(for_new_pane=True)
        router.feed(["typed"])
        with mock.patch.object(router, "feed") as feed:
            router.resume(paste)
            assert not feed.called
            router.resume(shell)
            feed.assert_called_once_with(["typed"])

    asyncio.run(play())
