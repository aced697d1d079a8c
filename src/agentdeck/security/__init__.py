"""All that stands between an agent and the user's machine. docs/threat-model.md says what it promises.

It imports only `api` and `system`. It never reads agentdeck's configuration or state: the runner hands it
a resolved specification. To audit it, read in this order:

    spec.py         what it is given
    policy/         every decision, with no I/O: `boundaries`, `rules`, `grants`, then `approvals`
    approvals.py    connects that state machine to the clock, the trace and the paused operations
    enforcer.py     puts one sandbox together, and keeps it in step with the grants
    sandbox/        what is visible inside (`planner`, `environment`), and its back ends (`linux/`, `podman/`)
    gate/           the file system through which all other files of the user's are reached
    network/        the proxy, which is the only way out; start at `gateway`
    credentials/    keeps secrets outside: tokens (start at `interception`), the ssh-agent, scrubbing
    forges/         finds the logins of git and package managers, and holds each kind of use
    workdir/        what `agentdeck run` refuses, or holds read-only, in a directory of the user's
    tracing/        records the programs that run; it enforces nothing

These are the main things outside this package that bear on security. docs/architecture.md lists them all.

    runner/spec.py          chooses the variables, the secrets and the binds that go into the specification
    runner/tokens.py        finds the tokens that become placeholders, and the hosts that they belong to
    git/                    imports an agent's commits, and runs git on its files through `sandbox/confine.py`
    api/text.py             makes what comes out of a sandbox safe to show
"""
