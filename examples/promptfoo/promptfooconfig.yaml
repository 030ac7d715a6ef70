# i2-hf serve --probe grounding
# npx promptfoo eval --config examples/promptfoo/promptfooconfig.yaml
#
# `echo` returns the prompt, so this checks two given answers. Put your own provider and prompt in its place.
providers: [echo]
prompts: ["{{answer}}"]

defaultTest:
  vars:
    question: How much is a ticket?
    context: An adult ticket costs 7 euros. Bicycles travel free.
  assert:
    - type: javascript
      value: file://supported.js

tests:
  - vars:
      answer: An adult ticket costs 7 euros.
  - description: This one should fail.
    vars:
      answer: An adult ticket costs 7 euros. Pensioners ride at half price.
