"""Progress bars, which `transformers.utils.logging.disable_progress_bar` turns off."""

from typing import Any

from tqdm.auto import tqdm
from transformers.utils.logging import is_progress_bar_enabled


def progress_bar(label: str, total: int, done: int = 0) -> Any:
    return tqdm(desc=label, total=total, initial=done, disable=done == total or not is_progress_bar_enabled())
