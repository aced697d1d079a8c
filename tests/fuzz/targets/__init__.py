"""Each target has `check(data)`, which raises if a property fails, `SEEDS`, and `WORDS` for the mutator."""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

NAMES = [module.name for module in iter_modules(__path__)]


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")
