"""The hosts that Chromium calls by itself, whatever page it shows: for updates, the time, hints and reports.

They are denied unasked, since nothing waits for them. A grant still opens them.
"""

from collections.abc import Sequence

from agentdeck.security.policy.hosts import host_matches

_BROWSERS = ("chrome", "chromium", "google-chrome", "headless_shell")
_HOSTS = (
    *("clients2.google.com", "android.clients.google.com", "mtalk.google.com", "*.gvt1.com", "*.gvt2.com"),
    *("update.googleapis.com", "clientservices.googleapis.com", "safebrowsing.googleapis.com"),
    *("optimizationguide-pa.googleapis.com", "content-autofill.googleapis.com"),
)


def is_browser_chatter(chain: Sequence[str], target: str) -> bool:
    """`chain` is the programs that asked, outermost first."""
    by_browser = bool(chain) and chain[-1].startswith(_BROWSERS)
    return by_browser and any(host_matches(host, target, denying=True) for host in _HOSTS)
