"""The variables that a sandbox gets: an allowlist, and whatever the user passes on purpose."""

import fnmatch
from collections.abc import Iterable, Mapping

from agentdeck.security.credentials.scrubbing import scrub_urls
from agentdeck.security.credentials.secrets import is_secret_name
from agentdeck.security.sandbox.toolchains import usable_path
from agentdeck.system.programs import SYSTEM_PATH

_HARMLESS = [
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TERM",
    "COLORTERM",
    "COLORFGBG",
    "NO_COLOR",
    "FORCE_COLOR",
    "CLICOLOR",
    "LS_COLORS",
    "CI",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "LESS",
    "MANPATH",
    "INFOPATH",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "CONDA_EXE",
    "CONDA_PYTHON_EXE",
    "MAMBA_EXE",
    "MAMBA_ROOT_PREFIX",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "PNPM_CONFIG_REGISTRY",
    "pnpm_config_registry",
    "YARN_REGISTRY",
    "YARN_NPM_REGISTRY_SERVER",
    "GOPROXY",
    "GONOPROXY",
    "GOSUMDB",
    "GONOSUMDB",
    "NVM_DIR",
    "NVM_BIN",
    "VOLTA_HOME",
    "PNPM_HOME",
    "BUN_INSTALL",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "GOROOT",
    "GOFLAGS",
    "GOPRIVATE",
    "JAVA_HOME",
    "SDKMAN_DIR",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "HOMEBREW_PREFIX",
    "HOMEBREW_CELLAR",
    "HOMEBREW_REPOSITORY",
]

# Those that name none of the host's programs, paths or locales, and so hold in a container too.
_PORTABLE = (
    "TZ",
    "TERM",
    "*COLOR*",
    "CI",
    "GIT_AUTHOR_*",
    "GIT_COMMITTER_*",
    "*_INDEX*",
    "GOPR*",
    "GONOPROXY",
    "GO*SUMDB",
    "*_REGISTRY*",
    "*_registry",
)

# Update checks would ask for a package index when nothing is being installed.
_QUIET = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

# They name files or directories that have to be readable inside.
PATH_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "PYENV_ROOT", "NVM_DIR", "RUSTUP_HOME", "GOROOT", "JAVA_HOME"),
    *("MAMBA_ROOT_PREFIX", "ASDF_DIR", "ASDF_DATA_DIR", "SDKMAN_DIR", "VOLTA_HOME"),
)


def matching(environment: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    def names(pattern: str) -> Iterable[str]:
        """Compiling every plain name as a pattern would slow each start."""
        return (
            environment.keys() & {pattern} if pattern.isidentifier() else fnmatch.filter(environment, pattern)
        )

    return {name: environment[name] for pattern in patterns for name in names(pattern)}


def harmless_variables(environment: Mapping[str, str], *, same_system: bool = True) -> dict[str, str]:
    allowed = matching(environment, _HARMLESS)
    kept = {name: scrub_urls(value) for name, value in allowed.items() if not _looks_secret(name)}
    if not same_system:
        return matching(kept, _PORTABLE)
    return _QUIET | kept | {"PATH": ":".join(usable_path(environment.get("PATH", ""))) or SYSTEM_PATH}


def browser_variables(home: str, *, nested: bool) -> dict[str, str]:
    """What Chromium and its kin need to start. The user's own profile, with its cookies, is out of reach."""
    variables = {"CHROME_CONFIG_HOME": f"{home}/.cache/browser-profiles"}
    if not nested:  # their own sandbox needs a user namespace, which ours refuses
        variables |= {"CHROME_EXTRA_FLAGS": "--no-sandbox", "PUPPETEER_DANGEROUS_NO_SANDBOX": "true"}
    return variables


def _looks_secret(name: str) -> bool:
    """`LC_*` is a wildcard, and a known way to smuggle variables through ssh."""
    return name.startswith("LC_") and is_secret_name(name)
