"""The file gate: a FUSE file system that mirrors the host's, and asks before it opens anything.

`server` reads the kernel's requests, and `mirror` and `changes` carry them out. `checks` says what each one
needs, and `file_policy` words the questions. `places` says where a path is on disk, `names` and `cache` deal
with what the kernel remembers, and `open_files` and `locks` with what it has open. `shortcuts` reuses a
ruling during a search.
"""
