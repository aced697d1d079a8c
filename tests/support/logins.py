"""A login in each place where a user's tools keep one."""

import os
from base64 import b64encode

from tests.support.world import git

STORED = {
    ".git-credentials": "https://me:CANARY-store@git.example.test\n",
    ".netrc": "# a note\nmachine files.example.test\n login me\n password CANARY-netrc\n"
    "default password CANARY-any",
    ".config/gh/hosts.yml": "github.com:\n    users:\n        me:\n            oauth_token: CANARY-gh\n"
    "    oauth_token: CANARY-gh\n    user: me\n",
    ".config/glab-cli/config.yml": "hosts:\n  # mine\n  lab.example.test:\n    token: !!null CANARY-glab\n"
    "  gitlab.com:\n    token:\n",
    ".npmrc": "\ufefffund=false\r\n//npm.example.test/team/:_authToken=CANARY-npm\r\n"
    "//registry.npmjs.org/:_authToken=${NPM_TOKEN}\r\n"
    f"//old.example.test/:_auth={b64encode(b'me:old-password').decode()}\r\n",
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:CANARY-pip@pip.example.test/team/simple\n",
    ".config/uv/uv.toml": '[[index]]\nname = "our-own"\nurl = "https://uv.example.test/simple"\n',
    ".local/share/uv/credentials/credentials.toml": '[[credential]]\nservice = "https://auth.example.test/"\n'
    'username = "me"\npassword = "CANARY-uvauth"\n',
    ".pypirc": "[pypi]\nusername = __token__\npassword = CANARY-twine\n",
    ".cargo/config.toml": '[registries.own]\nindex = "sparse+https://cargo.example.test/index/"\n',
    ".cargo/credentials.toml": '[registry]\ntoken = "CANARY-crates"\n'
    '[registries.own]\ntoken = "Bearer CANARY-cargo"\n',
}


def plant_logins(world):
    for name, text in STORED.items():
        world.write(name, text, 0o600)
    os.environ.update(NPM_TOKEN="CANARY-npmjs", UV_INDEX_OUR_OWN_PASSWORD="CANARY-uv")
    git(world.repo, "config", "--global", "credential.helper", "store")
    git(world.repo, "remote", "add", "mirror", "https://me:CANARY-remote@mirror.example.test/team/shop")
