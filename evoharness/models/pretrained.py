"""Finds and loads the transformers checkpoint that `hf/NAME` stands for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evoharness.core.errors import UserError, require

# transformers imports lazily and builds models under global switches, so one thread loads at once.
_LOADING = threading.Lock()


def locate(name: str) -> str:
    """A Hub name as it is, or the absolute path of a folder. Imports nothing."""
    try:
        require("hf", "torch", "transformers")
    except UserError as error:
        raise UserError(f"model: {error}") from None
    if not name.startswith(("/", "./", "../", "~")):
        if name.count("/") > 1 or len(name.split()) != 1:
            raise UserError(f"model: {name!r} is no Hub name; a folder starts with /, ./ or ~")
        return name
    folder = Path(name).expanduser().absolute()
    if not any((folder / file).is_file() for file in ("config.json", "adapter_config.json")):
        raise UserError(f"model: {folder} is not a folder with a config.json")
    return str(folder)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Load quietly, and turn a checkpoint that cannot be had into one clear message."""
    with _LOADING:
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:400]
            raise UserError(f"model: {name} failed to load: {cause}") from error
