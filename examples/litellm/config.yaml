model_list:
  - model_name: assistant
    litellm_params:
      model: openai/my-model
      api_base: os.environ/MODEL_URL  # such as http://localhost:8080/v1
      api_key: os.environ/MODEL_KEY

guardrails:
  - guardrail_name: i2-hf
    litellm_params:
      guardrail: i2_guardrail.ConfidenceGuardrail
      mode: post_call
      default_on: true
