import os

from agentdeck.system.trees import remove_tree


def test_a_tree_with_closed_directories_goes_and_a_hard_link_into_it_keeps_its_mode(home):
    inner, mine = home / "tree/closed/inner", home / "mine"
    inner.mkdir(parents=True)
    mine.touch(0o500)
    os.link(mine, inner / "link")
    inner.chmod(0)
    inner.parent.chmod(0)
    remove_tree(home / "tree")
    assert not (home / "tree").exists() and mine.stat().st_mode & 0o777 == 0o500
