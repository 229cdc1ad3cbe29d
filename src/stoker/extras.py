"""Import the libraries that only some datasets need."""

from importlib import import_module
from typing import Any

from stoker.errors import ConfigError

EXTRAS = {
    "pyarrow": "huggingface",
    "huggingface_hub": "huggingface",
    "obstore": "cloud",
    "botocore": "cloud",
    "scipy": "devkit",
}


def extra(module: str, purpose: str) -> Any:
    """The module, or an error that says how to install it. `purpose` is what needs it."""
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(f"{purpose} needs {library}: pip install 'stoker[{EXTRAS[library]}]'") from error
