"""Plans a sandbox's file system: what appears at each path. It reads the host, and mounts nothing.

A real mount is fast, but knows nothing of the policy. The gate asks about every file, but is slower. So
the plan uses real mounts for what is known to be harmless, and the gate for the rest. A granted path gets a
real mount only where there is no gate: nothing else can judge each file, or take back one that is open.

The root, the home and a few directories in it are *split*: their entries are planned one by one. That is how
a toolchain can be mounted right beside a gated `.ssh`. Most of them are served by the gate, as
`split_directories.py` describes. The others are private directories, with a mount for each entry.

The plan is built in layers, each over the one before: the system, the home by the rules in `home.toml`,
the user's checkout, the programs on PATH, the granted paths, and the worktree. Last, `protector.py` goes over
every real mount and covers what it would show beyond its due. Where there is no gate, what would have been
gated is absent or covered.

An agent's worktree usually takes the place of the user's checkout. The checkout then moves to
`USERS_CHECKOUT`, and the directories above it are split. The same goes for each further repository of a task.

What it must keep true:

- No real mount shows a hidden or a denied path. Credentials show only by a grant of their own.
- Only the worktree and paths that were granted for writing are writable on the host. Even there, git
  directories of the user's, read-only paths and start-up files are not.
- Nothing that is protected can be moved aside: its parents inside a writable mount are mount points too.
- A path that the agent can write is never resolved, since an earlier run may have left a symlink there.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agentdeck.api.requests import AccessKind
from agentdeck.security.policy.boundaries import Boundaries, in_git_directory, within, within_any
from agentdeck.security.sandbox import known_paths, lent, toolchains
from agentdeck.security.sandbox.git_directories import enclosing_git_directory
from agentdeck.security.sandbox.known_paths import TEMPORARY
from agentdeck.security.sandbox.layout import HOST_CONTENT, Layout, Mount, MountKind
from agentdeck.security.sandbox.protector import Protector
from agentdeck.security.sandbox.restrictions import Restrictions
from agentdeck.security.sandbox.scanning import entries_of, git_directories
from agentdeck.security.spec import SandboxSpec, Worktree, moved
from agentdeck.system import paths

_MAX_COPIED_BYTES = 1 << 20


class Planner:
    def __init__(self, spec: SandboxSpec, *, gate: bool) -> None:
        self.layout = Layout()
        self._spec = spec
        self._gate = gate
        self._home = paths.home()
        self._rules: dict[str, MountKind] = {}
        self._beneath_grants: dict[str, Mount | None] = {}  # what each real mount of a grant lies on
        self._binds: list[Mount] = []
        self._is_running = False
        self._own_sources = known_paths.spellings((spec.directory, paths.state_dir(), paths.data_dir()))
        rules = spec.rules
        self._writable = (*spec.workdirs, *rules.write) if spec.workdir_is_writable else rules.write
        self._protector = Protector(self.layout, Restrictions.at_start(spec), gate=gate)
        self._linked = lent.linked_folders(spec)

    def plan(self) -> Layout:
        spec = self._spec
        self._describe_system()
        self._describe_home()
        self._describe_way_to_checkout()
        for directory in list(self.layout.split):
            self._show_entries(directory)
        for path, kind in self._rules.items():
            if path not in self.layout.mounts and os.path.dirname(path) not in self.layout.split:
                self._add(kind, path, os.path.realpath(path))
        if (spec.repo != spec.workdir or not spec.workdir_is_writable) and not self._is_bare_home(
            str(spec.repo)
        ):
            self._gate_unless_gated(str(spec.repo))
        for worktree in spec.worktrees:
            self._add(MountKind.ASK, worktree.users_checkout, str(worktree.checkout))
        for place, source in spec.gated.items():
            self._add(MountKind.ASK, str(place), os.path.realpath(source))
        self._show_programs()
        for place, source in spec.borrowed.items():
            self._add(
                MountKind.TOOLCHAIN, str(place), str(source), source.is_relative_to(paths.carried_dir())
            )
            if place != source and os.path.islink(place):
                self._protector.close_credential_files(str(place))
        for folder in self._linked:
            self._add(MountKind.ASK if self._gate else MountKind.READ, folder, folder)
            self._protector.close_credential_files(folder)
        for grant in sorted(spec.granted, key=lambda grant: grant.target):
            self._grant(grant.target, writable=grant.kind is AccessKind.WRITE)
        if spec.workdir_is_writable:
            for workdir, top in zip(spec.workdirs, spec.tops, strict=True):
                self._show_worktree(workdir, top)
        for folder in lent.around_configuration(spec) if self._gate else ():
            if (around := self.layout.at(folder)) and around.kind is MountKind.WRITE:
                self._protector.pin_parents(folder, around)
                self._add(MountKind.ASK, folder, folder)
        self._drop_mounts_on_host_links()
        for mount in self.layout.ordered():
            self._protector.protect(mount)
        self._is_running = True
        return self.layout

    def grant(self, path: str, *, writable: bool) -> list[Mount]:
        """Adds what it takes to reach a path in a running sandbox, and returns the new mounts."""
        before = dict(self.layout.mounts)
        self._grant(path, writable)
        for mount in before.values():  # an absent symlink that leads there
            if mount.kind is MountKind.ABSENT and mount.target != mount.source and within(path, mount.source):
                self._add(MountKind.LINK, mount.target, mount.source)
        for mount in self._changed_since(before):
            self._protector.protect(mount)
        return self._to_mount_since(before)

    def add_worktree(self, worktree: Worktree, binds: Sequence[Mount]) -> list[Mount]:
        """For a running sandbox, whose specification has it by now. Returns the new mounts."""
        before, top = dict(self.layout.mounts), str(worktree.checkout)
        for target in [target for target in self._beneath_grants if within(target, top)]:
            del self._beneath_grants[target]  # buried from now on, so no revocation may unmount that path
        self._add(MountKind.ASK, worktree.users_checkout, top)
        self._show_worktree(str(worktree.files), top)
        self.layout.mounts.update({bind.target: bind for bind in binds})
        self._binds += binds
        for mount in self._changed_since(before):
            self._protector.protect(mount)
        return self._to_mount_since(before)

    def restrict(
        self, restrictions: Restrictions, copies: Iterable[str], binds: Sequence[Mount] = ()
    ) -> list[Mount]:
        """Returns what to lay over all else for them to hold. `copies` are the files of the private home."""
        is_news = not restrictions.is_same(self._restrictions)
        self._protector.restrictions = restrictions
        self.layout.mounts.update({bind.target: bind for bind in binds})
        self._binds += binds
        before = dict(self.layout.mounts)
        found = [restrictions.over_mount(mount) for mount in before.values() if not self._is_own(mount)]
        for mount in filter(None, [*found, *restrictions.over_copies(copies, self._spec)]):
            kind = MountKind.COVER if mount.kind is MountKind.ASK and not self._gate else mount.kind
            self.layout.mounts[mount.target] = Mount(kind, mount.target, mount.source)
        for mount in self.layout.ordered() if is_news else (*binds, *self._changed_since(before)):
            self._protector.protect(mount)
        return self._to_mount_since(before)

    @property
    def closed_paths(self) -> tuple[str, ...]:
        return self._protector.closed_paths

    def fallen_covers(self) -> list[Mount]:
        """For closed paths that the host has made since, or has replaced, which detaches their covers."""
        if not self._protector.forget_fallen_covers():
            return []
        before = dict(self.layout.mounts)
        for mount in self.layout.ordered():
            self._protector.protect(mount)
        return self._to_mount_since(before)

    @property
    def _restrictions(self) -> Restrictions:
        return self._protector.restrictions

    @property
    def _boundaries(self) -> Boundaries:
        return self._restrictions.boundaries

    def _is_own(self, mount: Mount) -> bool:
        """The sandbox cannot work without it, whatever the rules say of a directory around it."""
        is_ours = mount.kind is not MountKind.SCRUBBED and within_any(mount.source, self._own_sources)
        return is_ours or mount in self._binds

    def _to_mount_since(self, before: dict[str, Mount]) -> list[Mount]:
        """A new mount buries those below it, so they are made again."""
        changed = [mount.target for mount in self._changed_since(before)]
        return [
            mount
            for mount in self.layout.ordered()
            if within_any(mount.target, changed)
            and not (mount.kind is MountKind.ASK and self._boundaries.is_hidden(mount.source))
        ]

    def is_served(self, directory: str) -> bool:
        """Whether it is a split directory that the gate serves. It serves a bare home in the same way."""
        if self._is_bare_home(directory):
            return self._gate and directory == str(self._home)
        is_cache = os.path.relpath(directory, self._home) in known_paths.home_rules().split_absent
        shows_entries = self.layout.split.get(directory, MountKind.ABSENT) is not MountKind.ABSENT
        return self._gate and shows_entries and not is_cache and directory != "/"

    @property
    def rules(self) -> Mapping[str, MountKind]:
        """How entries appear, whether or not the host has them."""
        return self._rules

    def newcomers(self) -> list[Mount]:
        """Adds what has appeared in the root since the start."""
        before = dict(self.layout.mounts)
        self._show_entries("/")
        for mount in self._changed_since(before):
            self._protector.protect(mount)
        return self._changed_since(before)

    def revoke(self, path: str) -> tuple[list[str], list[Mount]]:
        """Removes the real mounts of grants at or below `path`.

        Returns the targets to unmount, deepest first, and what to mount after that.
        """
        granted = sorted(self._beneath_grants, reverse=True)
        removed = [target for target in granted if within(self._on_host(target), path)]
        for target in removed:
            self._clear_below(target)
            if beneath := self._beneath_grants.pop(target):
                self.layout.mounts[target] = beneath
        before = dict(self.layout.mounts)
        for target in removed:  # its covers go with it, and a wider mount may show what they covered
            if uncovered := self.layout.at(target):
                if uncovered.target in self._beneath_grants:
                    self._protector.close_credential_files(uncovered.target)
                self._protector.protect(uncovered)
        return removed, self._changed_since(before)

    def _describe_way_to_checkout(self) -> None:
        """Tools list the directories above them in passing, and absolute paths have to be fast."""
        shown_whole = [path for path, kind in self._rules.items() if kind in HOST_CONTENT]
        if self._spec.home_mode != "guarded":
            shown_whole.append(str(self._home))
        closed = self._restrictions.guarded
        for parent in (str(each) for worktree in self._spec.worktrees for each in worktree.checkout.parents):
            is_planned = parent in TEMPORARY or within(str(self._home), parent)
            if not is_planned and not within_any(parent, (*known_paths.SYSTEM, *shown_whole, *closed)):
                self.layout.split.setdefault(parent, MountKind.ASK)

    def _show_worktree(self, workdir: str, top: str) -> None:
        self._clear_below(top)
        self.layout.mounts[workdir] = Mount(MountKind.LINK, workdir, top)  # its path on the host works too
        self.layout.mounts[top] = Mount(MountKind.WRITE, top, workdir)

    def shown_at(self, path: str) -> str:
        """Where a file of the user's appears."""
        return moved(path, ((str(each.checkout), each.users_checkout) for each in self._spec.worktrees))

    def _on_host(self, target: str) -> str:
        return moved(target, ((each.users_checkout, str(each.checkout)) for each in self._spec.worktrees))

    def _clear_below(self, directory: str) -> None:
        for table in (self.layout.mounts, self.layout.split):
            for path in [path for path in table if within(path, directory)]:
                del table[path]

    def _drop_mounts_on_host_links(self) -> None:
        """Where the host's own files show, a mount point cannot be made without changing them."""
        for mount in self.layout.ordered():
            around = self.layout.at(os.path.dirname(mount.target))
            if (
                around
                and around.kind in (MountKind.ASK, *HOST_CONTENT)
                and mount.kind is not MountKind.PRIVATE
            ):
                on_host = around.source + mount.target[len(around.target) :]
                if os.path.realpath(on_host) != on_host:
                    del self.layout.mounts[mount.target]

    def _changed_since(self, before: dict[str, Mount]) -> list[Mount]:
        return [mount for mount in self.layout.ordered() if before.get(mount.target) != mount]

    def _grant(self, path: str, writable: bool, *, by_name: bool = True) -> None:
        target = self.shown_at(path)
        shown = self.layout.kind_at(target)
        if self._boundaries.is_hidden(path) or shown is MountKind.WRITE or not os.path.exists(path):
            return
        if Path(path).is_socket():  # it gets a stand-in: see `network/unix_sockets.py`
            return
        if not writable and (shown in HOST_CONTENT or within_any(target, known_paths.SYSTEM)):
            return
        buries = any(within(own, target) for own in self._own_places())
        is_private = (
            target in self.layout.split and within(target, str(self._home)) and not self.is_served(target)
        )
        if writable and self._gate and is_private and by_name and not buries:
            self._make_real(target)
        elif target in self.layout.split or buries:
            # Mounting the whole directory would bury the worktree or the private home.
            for entry in entries_of(path):
                keeps_rule = entry.path in self._rules or self._is_credential(entry.path)
                if writable and self._gate and self.layout.kind_at(entry.path) is MountKind.TOOLCHAIN:
                    self._make_real(entry.path)
                elif not keeps_rule and not entry.is_symlink() and (entry.is_dir() or entry.is_file()):
                    # Only the gate could ask before a start-up file is changed.
                    read_only = not self._gate and within_any(entry.path, self._boundaries.start_up)
                    self._grant(entry.path, writable and not read_only, by_name=False)
        elif self._gate:
            if shown is MountKind.TOOLCHAIN and target in self.layout.mounts:
                self._make_real(target)
            elif shown is not MountKind.ASK:
                self._add(MountKind.ASK, target, path)
            for mount in self.layout.ordered() if writable else ():  # such as a directory on PATH
                if mount.kind is MountKind.READ and within(mount.target, target) and not self._is_own(mount):
                    self._add(MountKind.ASK, mount.target, mount.source)
        else:
            self._mount_directly(path, target, writable)

    def _make_real(self, target: str) -> None:
        """Puts the gate over a directory whose changes were private, until the grant is revoked."""
        if self._is_running:
            self._beneath_grants.setdefault(target, self.layout.mounts.get(target))
        below = [mount for mount in self.layout.ordered() if within(mount.target, target)]
        self._clear_below(target)
        self._add(MountKind.ASK, target, os.path.realpath(target))
        self.layout.mounts.update({mount.target: mount for mount in below if self._is_own(mount)})

    def _mount_directly(self, path: str, target: str, writable: bool) -> None:
        is_git = in_git_directory(path) or enclosing_git_directory(path)
        to_configuration = known_paths.hard_links_to_configuration(path) if writable else []
        writable = writable and not (
            is_git or within_any(path, (*self._restrictions.unwritable, *to_configuration))
        )
        self._beneath_grants.setdefault(target, self.layout.mounts.get(target))
        if writable:
            self._clear_below(target)
        self._add(MountKind.WRITE if writable else MountKind.READ, target, path)
        if self.layout.kind_at(target) is MountKind.WRITE:
            mount = self.layout.mounts[target]
            for each in self._protector.uncovered([*git_directories(path), *to_configuration], mount):
                self._protector.hold_read_only(each, mount)
        self._protector.close_credential_files(target)

    def _own_places(self) -> tuple[str, ...]:
        spec = self._spec
        worktree = (*spec.workdirs, *spec.tops) if spec.workdir_is_writable else ()
        return (*worktree, str(self._home), "/run/agentdeck", *TEMPORARY)

    def _describe_system(self) -> None:
        self.layout.split.update({"/": MountKind.ASK, "/var": MountKind.ABSENT, "/run": MountKind.ABSENT})
        self._rules.update(dict.fromkeys(("/boot", "/lost+found", "/init", "/nix", "/gnu"), MountKind.ABSENT))
        self._rules.update(dict.fromkeys(known_paths.SYSTEM_DATA, MountKind.READ))
        self._rules.update(dict.fromkeys(known_paths.USER_DATA, MountKind.ASK))
        self._rules["/opt"] = MountKind.SEALED
        for path in known_paths.SYSTEM:
            if not os.path.islink(path):
                self.layout.mounts[path] = Mount(MountKind.READ, path, path)
        private = {"/tmp": "tmp", "/var/tmp": "var-tmp", str(self._home): "home"}
        for path, name in private.items():
            self.layout.mounts[path] = Mount(MountKind.PRIVATE, path, str(self._spec.directory / name))
        if self._gate and not self._spec.has_private_tmp:
            for path in filter(os.path.isdir, TEMPORARY):
                self.layout.mounts[path] = Mount(MountKind.ASK, path, os.path.realpath(path))
        # Programs look through the directories above the worktree and the home in passing.
        for parent in (*self._home.parents, *paths.data_dir().parents):
            if not within_any(str(parent), (*TEMPORARY, *known_paths.SYSTEM, "/opt", str(self._home))):
                self.layout.split.setdefault(str(parent), MountKind.ASK)

    def _describe_home(self) -> None:
        mode, home, known = self._spec.home_mode, self._home, known_paths.home_rules()
        self._rules.update({str(place): MountKind.ABSENT for place in self._spec.agent_state})
        if mode == "bare":
            return
        default = MountKind.TOOLCHAIN if mode == "casual" else MountKind.ASK
        leading_to_data = [parent for parent in paths.data_dir().parents if parent.is_relative_to(home)]
        for directory in (home, *(home / name for name in known.split), *leading_to_data):
            self.layout.split[str(directory)] = default
        for name in known.split_absent:
            self.layout.split[str(home / name)] = default if mode == "casual" else MountKind.ABSENT
        lists = {
            MountKind.TOOLCHAIN: known.toolchains,
            MountKind.CACHE: known.caches,
            MountKind.COPY: known.copied,
            MountKind.ABSENT: known.absent,
        }
        for kind, names in lists.items():
            for name in names:
                for path in home.glob(name) if name.endswith("*") else [f"{home}/{name}"]:
                    self._rules.setdefault(str(path), kind)

    def _show_entries(self, directory: str) -> None:
        """A split directory may itself be a symlink, as into a dotfiles repository."""
        real_directory = os.path.realpath(directory)
        for entry in entries_of(directory):
            path, source = entry.path, os.path.join(real_directory, entry.name)
            if path in self.layout.split or path in self.layout.mounts:
                continue
            if within_any(path, (*known_paths.SYSTEM, *known_paths.KERNEL)):
                continue
            if path in self._rules:
                self._add(self._rules[path], path, os.path.realpath(source))
            elif (default := self.layout.split[directory]) is MountKind.ABSENT:
                if within(path, str(self._home)):
                    self._add(MountKind.ABSENT, path, source)
            elif entry.is_symlink():
                self._show_link(path, os.path.realpath(source))
            elif entry.is_dir():
                self._add(MountKind.ASK if self._is_credential(source) else default, path, source)
            elif entry.is_file() and directory != "/":
                small = default is MountKind.TOOLCHAIN and _is_small(entry)
                self._add(
                    MountKind.COPY if small and not self._is_credential(source) else MountKind.ASK,
                    path,
                    source,
                )

    def _show_link(self, path: str, destination: str) -> None:
        self._add(MountKind.LINK, path, destination)
        # Dotfiles kept outside the home are still the user's files.
        outside = within_any(destination, ("/opt", "/usr/local", *TEMPORARY))
        if outside and within(path, str(self._home)) and not within(destination, str(self._home)):
            self._gate_unless_gated(destination)

    def _gate_unless_gated(self, path: str) -> None:
        casual = self._spec.home_mode == "casual" and within(path, str(self._home))
        # A directory of the user's can be mounted on top of the gate. A worktree, which it hides, cannot.
        own = [place for place in self._own_places() if place not in (*self._spec.workdirs, *self._spec.tops)]
        buries = path in self.layout.split or any(
            within(place, path) for place in (*own, str(paths.data_dir()))
        )
        if self.layout.kind_at(path) is not MountKind.ASK and not casual and not buries:
            self._add(MountKind.ASK, path, path)

    def _programs_need(self) -> list[Path]:
        search_path = self._spec.environment.get("PATH", "")
        needed = toolchains.needed_by_command(self._spec.program, search_path, self._home)
        for directory in toolchains.usable_path(search_path):
            if not self._is_bare_home(directory) and not self._under_agent_control(directory):
                needed += toolchains.needed_by_directory(Path(directory), self._home)
                if within(directory, str(self._home)):
                    linked = toolchains.linked_programs(Path(directory))
                    needed += [path for path in linked if not self._is_credential(str(path))]
        return needed

    def _show_programs(self) -> None:
        needed = self._programs_need()
        needed += [path for path in self._spec.needs if not self._is_bare_home(str(path))]
        for path in sorted({"/" + str(each).lstrip("/") for each in needed}):  # `//usr` is `/usr`
            if not self._under_agent_control(path) and path not in self._linked:
                self._show_program_part(path)

    def _show_program_part(self, path: str) -> None:
        real = os.path.realpath(path)
        too_wide = real in self.layout.split or any(within(own, real) for own in self._own_places())
        if too_wide or real in self._boundaries.credentials or self._under_agent_control(real):
            return
        if self.layout.kind_at(real) not in HOST_CONTENT and not within_any(real, known_paths.SYSTEM):
            self._add(MountKind.READ, real, real)
        # The gate shows links as they are; elsewhere the link itself has to be made.
        unseen = self.layout.kind_at(path) in (MountKind.ABSENT, MountKind.PRIVATE)
        if path != real and unseen and not within_any(path, known_paths.SYSTEM):
            self._add(MountKind.LINK, path, real)

    def _under_agent_control(self, path: str) -> bool:
        """An earlier run may have left a symlink there, so such a path must not be resolved."""
        return any(within(path, place) and path != place for place in self._writable)

    def _is_bare_home(self, path: str) -> bool:
        return self._spec.home_mode == "bare" and within(path, str(self._home))

    def _is_credential(self, path: str) -> bool:
        return within_any(path, self._boundaries.credentials)

    def _add(self, kind: MountKind, target: str, source: str, is_for_it: bool = False) -> None:
        """With `is_for_it`, the source may lie among agentdeck's own files."""
        hidden = (self._boundaries.is_hidden(source) and not is_for_it) or self._boundaries.is_hidden(target)
        if not os.path.exists(source) or (
            hidden and not (target in known_paths.SYSTEM_DATA and within(target, "/sys"))
        ):
            return
        if kind in (*HOST_CONTENT, MountKind.COPY) and within_any(source, self._restrictions.denied):
            kind = MountKind.ASK
        if kind in (MountKind.TOOLCHAIN, MountKind.CACHE) and not os.path.isdir(source):
            kind = MountKind.COPY
        if kind is MountKind.ASK and not self._gate:
            kind = MountKind.COVER if self.layout.kind_at(target) in HOST_CONTENT else MountKind.ABSENT
        self.layout.mounts[target] = Mount(kind, target, source)


def _is_small(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # it has gone since it was listed
        return entry.stat().st_size <= _MAX_COPIED_BYTES
    return False
