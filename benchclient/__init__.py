"""An exact benchmark client for LLM inference servers.

The names in `__all__` are the public API. They load on first use: the worker passes through this
file before it patches anything, so nothing may be imported here.
"""

__version__ = "0.2.1"
__all__ = [
    "BadInput",
    "BenchError",
    "Comparison",
    "GateMissed",
    "Generated",
    "Interrupted",
    "NotReady",
    "Run",
    "Sweep",
    "Trend",
    "compare",
    "generate",
    "load",
    "run",
    "sweep",
    "trend",
    "versus",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from benchclient.api import (
        Comparison,
        Generated,
        Run,
        Sweep,
        Trend,
        compare,
        generate,
        load,
        run,
        sweep,
        trend,
        versus,
    )
    from benchclient.errors import BadInput, BenchError, GateMissed, Interrupted, NotReady


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'benchclient' has no attribute '{name}'")
    from benchclient import api, errors

    return getattr(errors if hasattr(errors, name) else api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
