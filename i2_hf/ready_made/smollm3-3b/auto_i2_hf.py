from i2_hf import InternalInspectorConfig, InternalInspectorForCausalLM  # noqa: F401
