import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.data.example import Example
from i2_hf.prompting.prompts import Prompter, default_prompt
from tests import tiny

TOKENIZER = tiny.tokenizer()
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.CHAT_TEMPLATE


def prompter(task="short-answer", tokenizer=TOKENIZER, **settings):
    return Prompter(default_prompt(task, tokenizer.chat_template, **settings), tokenizer)


def as_pipeline(own, messages):
    return own.tokenizer.apply_chat_template(
        messages, chat_template=own.chat_template, add_generation_prompt=True, tokenize=False
    )


awkward = st.text(st.sampled_from("{}%#'\"\\\n\r é😀-"), max_size=8)


@given(awkward, awkward, awkward, awkward)
def test_any_text_reaches_the_model_as_written_in_training_and_in_the_pipeline(system, around, shot, asked):
    own = prompter(
        system=f"S{system}",
        template=f"{around}{{question}}{around}",
        examples=[{"question": shot, "answer": shot}],
    )
    expected = (
        f"<s>system\nS{system}</s><s>user\n{around}{shot}{around}</s><s>assistant\n{shot}</s>"
        f"<s>user\n{around}{asked}{around}</s><s>assistant\n"
    )
    assert own.render(Example(asked)) == as_pipeline(own, [{"role": "user", "content": asked}]) == expected


def test_a_chat_with_its_own_system_message_is_left_alone():
    example = Example("Why?", history=({"role": "system", "content": "Mine."},))
    assert (
        prompter(template="Q: {question}").render(example)
        == "<s>system\nMine.</s><s>user\nWhy?</s><s>assistant\n"
    )


def test_a_model_without_a_system_role_gets_the_instruction_in_the_first_turn():
    own = prompter(tokenizer=tiny.tokenizer(NO_SYSTEM))
    assert own.render(Example("Why?")) == "<s>user\nAnswer in a few words.\n\nWhy?</s><s>assistant\n"


def test_passages_and_choices_are_never_dropped():
    example = Example("Why {context}?", context="P", choices=("x", "y"))
    assert "P\n\nQ: Why {context}?\nA. x\nB. y<" in prompter(
        "multiple-choice", template="Q: {question}"
    ).render(example)
    assert "A. x" not in prompter("multiple-choice", choose_by="likelihood").render(example)


@pytest.mark.parametrize(("options", "ending"), [({}, "<think>"), ({"enable_thinking": False}, "\n")])
def test_the_chat_templates_options_reach_the_pipeline(options, ending):
    template = tiny.CHAT_TEMPLATE + "{% if enable_thinking is not false %}<think>{% endif %}"
    own = prompter(tokenizer=tiny.tokenizer(template), chat_template_kwargs=options)
    assert as_pipeline(own, [{"role": "user", "content": "Why?"}]).endswith(ending)
