"""Chats of every kind, and a small tokenizer that knows the markers of TRL's templates."""

import functools
import importlib.util
import re
from pathlib import Path

import numpy as np
import tokenizers
import transformers
from support import REPO

TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TAG = r"(\{%[-+]?)\s*(?:end)?generation\s*([-+]?%\})"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(city, **more):
    function = {"name": "weather", "arguments": {"city": city, **more}}
    return {"type": "function", "id": f"call{len(city):05}", "function": function}


def result(city, content):
    return {"role": "tool", "name": "weather", "tool_call_id": call(city)["id"], "content": content}


CITY = {"city": {"type": "string", "description": "Such as <Zürich> & 'Oslo'"}}
PARAMETERS = {"type": "object", "properties": CITY, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Rain?", "parameters": PARAMETERS}}]
SYSTEM = {"role": "system", "content": "Be brief."}
ODD = {"days": 3, "margin": 1.0, "tiny": 1e-07, "exact": True, "hours": [1, 2.5], "at": {"z": 1, "a": 'say "x"\n'}}
ROWS = {
    "one turn": {"messages": [user("Hi"), assistant("Hello there")]},
    "system": {"messages": [SYSTEM, user("Hi"), assistant("Hello"), user("More"), assistant("Done")]},
    "several turns": {"messages": [user("Hi"), assistant("Hello"), user("More"), assistant("Done")]},
    "beyond ASCII": {"messages": [user("Grüße, 世界 🙂"), assistant("\x04Ça va? こんにちは 👩‍👩‍👧 e\u0301")]},
    "spaces": {"messages": [user("  Hi\n"), assistant("\n Hello \u00a0\n\nthere ")]},
    "a call": {
        "messages": [
            user("Hi"),
            assistant("", tool_calls=[call("Zürich")]),
            result("Zürich", "rain"),
            assistant("Wet"),
        ],
        "tools": TOOLS,
    },
    "two calls": {
        "messages": [user("Hi"), assistant(None, tool_calls=[call("Zürich", **ODD), call("Oslo")])],
        "tools": TOOLS,
    },
    "reasoning": {"messages": [user("Hi"), assistant("Hello", reasoning_content="They greet me.")]},
    "earlier reasoning": {
        "messages": [user("Hi"), assistant("Hello", thinking="Hm."), user("More"), assistant("Done", reasoning="So.")]
    },
    "no thinking": {"messages": [user("Hi"), assistant("Hello")], "chat_template_kwargs": {"enable_thinking": False}},
}


@functools.cache
def tokenizer():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([(REPO / "LICENSE").read_text(), "Hello\n\nassistant user\n\n" * 99], trainer)
    sources = "".join(path.read_text() for path in TEMPLATES.glob("*.jinja"))
    backend.add_special_tokens(sorted({*re.findall(r"<[/|｜]?[\w▁]+[|｜]?>|\[/?[A-Z_]{4,}\]", sources), "<s>", "</s>"}))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="<|endoftext|>", chat_template=CHATML
    )


def conversations(count, longest=40, seed=0):
    """Of one to three exchanges, with an `id`."""
    words, rng = (REPO / "LICENSE").read_text().split(), np.random.default_rng(seed)

    def text():
        return " ".join(rng.choice(words, rng.integers(1, longest)))

    def turns():
        return [turn(text()) for _ in range(rng.integers(1, 4)) for turn in (user, assistant)]

    return [{"id": at, "messages": turns()} for at in range(count)]
