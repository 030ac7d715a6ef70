"""Progress bars, which `transformers.utils.logging.disable_progress_bar` turns off."""

from typing import Any

from tqdm.auto import tqdm
from transformers.utils.logging import is_progress_bar_enabled

from i2_hf.runtime import processes


def progress_bar(label: str, total: int, done: int = 0) -> Any:
    shown = done < total and is_progress_bar_enabled() and processes.is_main()
    return tqdm(desc=label, total=total, initial=done, disable=not shown)
