"""Make Cursor's chat history follow a moved project; inspect and recover its data.

The names in `__all__` are the public API, and `api.py` lists them. Everything else may change
between releases.
"""

from importlib import import_module, util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cursorkit.api import *  # noqa: F403
    from cursorkit.api import __all__ as __all__
else:
    # The API is imported on first use, so that the command starts quickly.
    def __getattr__(name):
        is_submodule = name.isidentifier() and util.find_spec(f"{__name__}.{name}")
        if not is_submodule:
            api = import_module(f"{__name__}.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'cursorkit' has no attribute '{name}'")

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})
