"""Put a trained probe among the ready-made ones."""

import shutil
import tempfile
from pathlib import Path

from i2_hf import InternalInspectorForCausalLM

CARDS = Path(__file__).parents[1] / "model_cards"
SHIPPED = Path(__file__).parents[1] / "i2_hf" / "ready_made"


def ship(model: InternalInspectorForCausalLM, name: str, notes: str) -> None:
    """The probe goes into the package, and its card into model_cards/."""
    shutil.rmtree(SHIPPED / name, ignore_errors=True)
    (SHIPPED / name).mkdir()
    (SHIPPED / name / "config.json").touch()  # so that the card's snippet uses `probe_path`
    model.tokenizer = None  # Its files are not ours to ship; it is loaded from the base model.
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(folder := Path(scratch, name))
        card = (folder / "README.md").read_text().replace("---\n", "---\nlicense: apache-2.0\n", 1)
        (folder / "README.md").write_text(card + notes)
        (CARDS / name).mkdir(exist_ok=True)
        for file in (folder / "README.md", *folder.glob("*.png")):
            shutil.move(file, CARDS / name / file.name)
        shutil.copytree(folder, SHIPPED / name, dirs_exist_ok=True)
