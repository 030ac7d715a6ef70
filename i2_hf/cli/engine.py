"""`--engine`, and the flags that go on to vLLM."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

from typer import Argument
from typer.core import TyperCommand

import i2_hf
from i2_hf.cli.options import ModelOptions, in_panel
from i2_hf.errors import SettingError
from i2_hf.ready_made import locate_probe
from i2_hf.runtime import processes


class PassingCommand(TyperCommand):
    """With `--engine vllm`, a flag that we do not know is vLLM's. Otherwise it stays a mistake."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.ignore_unknown_options = "--engine=vllm" in args or ("--engine", "vllm") in pairwise(args)
        return super().parse_args(ctx, args)


@dataclass
class EngineOptions(ModelOptions):
    engine: Annotated[
        Literal["transformers", "vllm"],
        in_panel("Language model", "What runs it. With vllm, the flags of vLLM's engine are taken too."),
    ] = "transformers"
    vllm_flags: Annotated[list[str] | None, Argument(hidden=True, metavar="VLLM_FLAGS")] = None

    def __post_init__(self) -> None:
        if self.vllm_flags and not self.in_vllm:
            raise SettingError(f"Unexpected argument: {' '.join(self.vllm_flags)}")
        if self.in_vllm and (self.device_map or self.load_in_4bit or self.trust_remote_code):
            raise SettingError("--engine vllm takes no --device-map, --load-in-4bit or --trust-remote-code.")
        if self.in_vllm and processes.count() > 1:
            raise SettingError(
                "--engine vllm starts its own processes. Use --tensor-parallel-size, not a launcher."
            )

    @property
    def in_vllm(self) -> bool:
        return self.engine == "vllm"

    def load_probe(
        self, probe: str, model: Any = None, context: int | None = None
    ) -> "i2_hf.InternalInspectorForCausalLM":
        """vLLM makes room for texts of `context` tokens, or else for the model's longest."""
        if not self.in_vllm:
            return super().load_probe(probe, model)
        from i2_hf.vllm.loading import start_probe

        return start_probe(locate_probe(probe), model, self.dtype, self.vllm_flags or (), context)

    def base_model(self, name: str) -> tuple[Any, dict[str, Any] | None]:
        """The model and the `model_kwargs` for `from_base_model`."""
        if not self.in_vllm:
            return name, self.settings()
        from i2_hf.runtime.checkpoints import Checkpoint
        from i2_hf.vllm.loading import start_model

        return start_model(Checkpoint(name), self.dtype, self.vllm_flags or ()), None
