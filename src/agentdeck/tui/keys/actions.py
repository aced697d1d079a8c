"""All that a key can do. The keymap, the footer, the help and the palette are made from this list.

An action named `x` is carried out by the method `do_x`: of `Commands` for the global groups, else of the
widget that has the keyboard.
"""

from enum import StrEnum
from typing import NamedTuple

PREFIX = "prefix"


class Group(StrEnum):
    AGENTS = "Agents"
    PANES = "Panes"
    VIEWS = "Views"
    GENERAL = "General"
    INBOX = "Inbox"
    TRACE = "Trace"
    REVIEW = "Review"
    COMPARE = "Compare"
    FEEDBACK = "Feedback"
    ACCESS = "Access"
    TRASH = "Trash"
    RECAP = "Recap"
    COPY = "Scrollback"
    LISTS = "Lists and scrollback"
    DIALOGS = "Dialogs and filters"
    WRITING = "Tasks and messages"

    @property
    def everywhere(self) -> bool:
        return self in (Group.AGENTS, Group.PANES, Group.VIEWS, Group.GENERAL)


class Action(NamedTuple):
    name: str
    group: Group
    keys: tuple[str, ...]
    label: str  # a word or two
    title: str
    family: str = ""  # actions of one family share a line in the help


def _group(group: Group, *rows: tuple[str, str, str, str], family: str = "") -> list[Action]:
    lead = f"{PREFIX} " if group.everywhere else ""
    return [
        Action(name, group, tuple(lead + key for key in keys.split()), label, title, family)
        for name, keys, label, title in rows
    ]


_DIRECTIONS = ("left", "down", "up", "right")

_ALL = [
    *_group(
        Group.AGENTS,
        ("jump", "a", "waiting", "Go to the agent waiting longest"),
        ("back", ";", "back", "Go back to where you were"),
        ("new_task", "c", "new task", "Start a new task"),
        ("next_agent", "n", "next", "Next agent"),
        ("previous_agent", "p", "previous", "Previous agent"),
    ),
    *_group(
        Group.AGENTS,
        *((f"agent_{n}", str(n), "by number", f"Agent {n}") for n in range(1, 10)),
        family="Agent by number",
    ),
    *_group(
        Group.AGENTS,
        ("set_up", "S", "set-up", "Change the project's set-up"),
        ("filter_agents", "/", "find", "Filter the agents"),
        ("follow_up", "m", "follow-up", "Queue a message for this agent"),
        ("unblock", "A", "allow and retry", "Allow what blocked it, and retry"),
        ("stop_agent", "K", "stop", "Stop this agent"),
        ("resume_agent", "r", "resume", "Resume this agent"),
        ("resume_all", "R", "resume all", "Resume the interrupted agents"),
        ("remove_agent", "X", "remove", "Remove this agent"),
        ("trash", "U", "trash", "Restore an agent from the trash"),
    ),
    *_group(
        Group.PANES,
        ("split_right", "%", "split right", "Split right"),
        ("split_down", '"', "split down", "Split down"),
    ),
    *_group(
        Group.PANES,
        *((f"focus_{way}", way, "focus", f"Move the focus {way}") for way in _DIRECTIONS),
        family="Move the focus",
    ),
    *_group(
        Group.PANES,
        *((f"resize_{way}", f"ctrl+{way}", "resize", f"Move the border {way}") for way in _DIRECTIONS),
        family="Move the border",
    ),
    *_group(
        Group.PANES,
        ("swap_previous", "{", "swap", "Swap with the previous pane"),
        ("swap_next", "}", "swap", "Swap with the next pane"),
        family="Swap with the previous, next pane",
    ),
    *_group(
        Group.PANES,
        ("next_pane", "o", "next pane", "Next pane"),
        ("zoom", "z", "zoom", "Zoom the pane, or unzoom"),
        ("close_pane", "x", "close", "Close the pane; the agent goes on"),
        ("next_layout", "space", "layout", "Next layout"),
        ("grid", "=", "grid", "Grid of all agents, or back"),
    ),
    *_group(
        Group.VIEWS,
        ("inbox", "i", "inbox", "Inbox"),
        ("recap", "u", "recap", "Recap of what happened meanwhile"),
        ("trace", "t", "trace", "Trace of what the agent ran"),
        ("review", "g", "review", "Review and land the agent's work"),
        ("compare", "C", "compare", "Compare the agents with this task"),
        ("feedback", "f", "feedback", "Failed checks and new comments"),
        ("shell", "s", "shell", "Shell in the agent's sandbox"),
        ("access", "l", "access", "Access: grants, ports and notices"),
        ("choose_view", "w", "show here", "Choose what this pane shows"),
        ("sidebar", "b", "sidebar", "Show or hide the sidebar"),
    ),
    *_group(
        Group.GENERAL,
        ("scrollback", "[", "scroll, copy", "Scroll, search and copy"),
        ("paste_file", "v", "paste file", "Paste an image or a file"),
        ("accept_copy", "y", "accept copy", "Accept an agent's clipboard text"),
        ("open_editor", "e", "editor", "Open the worktree in your editor"),
        ("copy_path", "Y", "copy path", "Copy the worktree's path"),
        ("open_port", "O", "open port", "Open a forwarded port"),
        ("theme", "T", "theme", "Choose a theme"),
        ("palette", ":", "commands", "Command palette"),
        ("help", "?", "help", "Help"),
        ("detach", "d", "detach", "Detach; the agents go on"),
    ),
    *_group(
        Group.INBOX,
        ("allow", "y", "allow", "Allow for this agent"),
        ("allow_once", "o", "once", "Allow once"),
        ("allow_project", "p", "project", "Allow for the project"),
        ("allow_always", "A", "always", "Allow always"),
        ("allow_worktree", "w", "worktree", "Give it a worktree of that repository"),
        ("deny", "n", "deny", "Deny"),
        ("deny_project", "P", "deny for project", "Deny for the project"),
        ("deny_always", "D", "deny always", "Deny always"),
        ("widen", "tab", "widen", "Widen to directory or repository"),
        ("narrow", "shift+tab", "narrow", "Narrow it again"),
        ("allow_equal", "Y", "allow", "Allow for all that ask the same"),
        ("deny_equal", "N", "deny", "Deny for all that ask the same"),
        ("allow_burst", "b", "allow", "Allow this agent's whole burst"),
        ("deny_burst", "B", "deny", "Deny this agent's whole burst"),
        ("request_details", "d", "details", "Show the request in full"),
        ("answer_prompt", "enter", "type into it", "Type into its prompt, or go there"),
        ("visit", "v", "go to agent", "Go to the agent that asks"),
    ),
    *_group(
        Group.TRACE,
        ("details", "enter", "details", "Show the entry in full"),
        ("unfold", "right l", "unfold", "Unfold"),
        ("fold", "left h", "fold", "Fold"),
        ("filter_text", "/", "filter", "Filter by text"),
        ("only_failed", "f", "failed", "Only failures"),
        ("only_blocked", "b", "blocked", "Only blocked operations"),
        ("all_agents", "a", "all agents", "One agent, or all"),
        ("follow", "space", "pause, follow", "Follow or pause"),
        ("clear_filters", "escape", "clear", "Clear the filters"),
    ),
    *_group(
        Group.REVIEW,
        ("next_file", "n tab", "next file", "Next file"),
        ("previous_file", "p shift+tab", "previous file", "Previous file"),
        ("next_hunk", "]", "next hunk", "Next hunk"),
        ("previous_hunk", "[", "previous hunk", "Previous hunk"),
        ("scroll_left", "left h", "left", "Scroll long lines left"),
        ("scroll_right", "right l", "right", "Scroll long lines right"),
        ("load_file", "o", "load", "Load a large file's diff, or fold it again"),
        ("viewed", "v space", "viewed", "Mark the file as viewed, and go on"),
        ("comment", "c enter", "comment", "Comment on the line"),
        ("drop_comment", "x delete", "drop", "Drop the line's comment"),
        ("send_comments", "s", "send", "Send the comments as one message"),
        ("take_back", "S", "take back", "Take back what waits to be sent"),
        ("ask_rebase", "r", "asks it to rebase", "Ask the agent to rebase"),
        ("run_check", "t", "check", "Run the project's check command"),
        ("evidence", "e", "evidence", "Show the evidence in full"),
        ("memory", "M", "memory", "Show what the agent added to its memory, to keep or drop it"),
        ("land", "m", "land", "Merge, squash, push, or open a pull request"),
        ("pick_target", "b", "target", "Review against another branch, to land there"),
        ("checkpoints", "T", "turns", "Choose a checkpoint to show"),
        ("roll_back", "u", "roll back", "Roll back to the checkpoint"),
        ("all_changes", "escape", "all changes", "Back to all changes"),
    ),
    *_group(
        Group.COMPARE,
        ("keep_one", "K", "keep", "Keep this agent, and remove the others"),
        ("next_column", "right l", "agent", "Next agent"),
        ("previous_column", "left h", "previous agent", "Previous agent"),
        ("next_compared", "n tab", "next file", "Next file"),
        ("previous_compared", "p shift+tab", "previous file", "Previous file"),
        ("against_chosen", "d", "against this one", "Diff against this agent, or the base"),
        ("check_all", "t", "check all", "Run the project's check on each"),
        ("open_column", "enter", "go to agent", "Go to the agent"),
    ),
    *_group(Group.FEEDBACK, ("leave_out", "x space", "leave out", "Leave it out, or take it in again")),
    *_group(
        Group.ACCESS,
        ("add_grant", "a", "add a grant", "Add a grant"),
        ("revoke", "r delete", "revoke", "Revoke the grant"),
    ),
    *_group(
        Group.RECAP,
        ("allow_and_retry", "y", "allow and retry", "Allow what blocked it, and retry"),
        ("dismiss", "n", "dismiss", "Take the blocked mark away"),
        ("resume_selected", "r", "resume", "Resume the agent"),
        ("open_agent", "enter", "go to agent", "Go to the agent"),
    ),
    *_group(Group.TRASH, ("delete_for_good", "ctrl+d", "delete", "Delete the agent for good")),
    *_group(
        Group.COPY,
        ("select", "v space", "select", "Start or drop a selection"),
        ("select_lines", "V", "lines", "Select whole lines"),
        ("copy", "y enter", "copy", "Copy and leave"),
        ("search_up", "/ ?", "search", "Search, towards older lines"),
        ("next_match", "n", "older", "Older match"),
        ("previous_match", "N", "newer", "Newer match"),
        ("left", "left h", "left", "Left"),
        ("right", "right l", "right", "Right"),
        ("next_word", "w", "word", "Next word"),
        ("word_end", "e", "word end", "End of the word"),
        ("previous_word", "b", "word back", "Previous word"),
        ("line_start", "0 ^", "line start", "Start of the line"),
        ("line_end", "$", "line end", "End of the line"),
        ("leave", "q escape ctrl+c", "leave", "Leave"),
    ),
    *_group(
        Group.LISTS,
        ("up", "up k", "up", "Up"),
        ("down", "down j", "down", "Down"),
        ("page_up", "pageup ctrl+u", "page up", "Page up"),
        ("page_down", "pagedown ctrl+d", "page down", "Page down"),
        ("top", "home g", "top", "To the top"),
        ("bottom", "end G", "bottom", "To the bottom"),
    ),
    *_group(
        Group.DIALOGS,
        ("accept", "enter", "accept", "Accept"),
        ("cancel", "escape ctrl+c", "cancel", "Cancel"),
        ("next_item", "tab down ctrl+n", "next", "Next field or item"),
        ("previous_item", "shift+tab up ctrl+p", "previous", "Previous field or item"),
    ),
    *_group(
        Group.WRITING,
        ("new_line", "ctrl+j shift+enter alt+enter", "new line", "Start a new line"),
        ("external_editor", "ctrl+g", "editor", "Write the text in your own editor"),
        ("earlier_texts", "ctrl+r", "history", "Search what you wrote before"),
    ),
]
ACTIONS = {action.name: action for action in _ALL}
assert len(ACTIONS) == len(_ALL), "two actions share a name, so one would take the other's keys"
