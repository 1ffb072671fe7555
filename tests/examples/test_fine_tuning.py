"""The four examples of fine-tuning learn something easy, with tiny models on two ranks."""

import copy
import re
import sys

import tokenizers
import torch
import transformers
from PIL import Image
from support import REPO, data
from support.pictures import encode, tar
from tokens.conftest import real_tokenizer  # noqa: F401
from tuning import chats
from tuning.chats import assistant, user

import shardfeed

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
COLORS = ["red", "green", "blue", "yellow", "white", "black", "cyan", "magenta"]
# One launch runs them all, for importing transformers takes longer than any.
JOB = f"""
import sys
sys.path.append({str(REPO / "examples/fine_tuning")!r})
import classify, clip, preference, sft
classify.main("reviews.csv", "--model=bert", "--learning-rate=3e-3")
sft.main("chats.jsonl", "--model=llama", "--seq-len=64", "--epochs=2", "--learning-rate=1e-2")
preference.main("pairs.jsonl", "--model=llama", "--epochs=3", "--learning-rate=1e-2")
clip.main("colors.tar", "--model=clip", "--batch-size=4", "--epochs=12", "--learning-rate=1e-3")
"""


def save_models(folder, bert_tokenizer):
    torch.manual_seed(0)
    transformers.AutoTokenizer.from_pretrained(bert_tokenizer).save_pretrained(folder / "bert")
    transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained(folder / "bert")
    tokenizer = copy.deepcopy(chats.tokenizer())
    tokenizer.save_pretrained(folder / "llama")
    llama = transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **SIZES)
    transformers.LlamaForCausalLM(llama).save_pretrained(folder / "llama")
    eos = tokenizer.eos_token_id
    ending = tokenizers.processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", eos)])
    tokenizer.backend_tokenizer.post_processor = ending
    tokenizer.save_pretrained(folder / "clip")
    text = {"vocab_size": len(tokenizer), "eos_token_id": eos, "bos_token_id": None, **SIZES}
    clip = transformers.CLIPConfig(text_config=text, vision_config={"image_size": 16, "patch_size": 8, **SIZES})
    transformers.CLIPModel(clip).save_pretrained(folder / "clip")


def save_data(folder):
    reviews = [f"review {at} is {'very ' * (at % 7)}{['bad', 'good'][at % 2]},{at % 2}" for at in range(301)]
    (folder / "reviews.csv").write_text("\n".join(["text,label", *reviews]))
    questions = [user(f"Question {at}" + " the" * (at % 9)) for at in range(160)]
    data.write(folder / "chats.jsonl", data.jsonl({"messages": [each, assistant("Hello")]} for each in questions))
    pairs = ({"prompt": [each], "chosen": [assistant("Yes")], "rejected": [assistant("No")]} for each in questions[:32])
    data.write(folder / "pairs.jsonl", data.jsonl(pairs))
    members = {}
    for at, color in enumerate(COLORS * 4):
        members |= {f"{at}.jpg": encode(Image.new("RGB", (24, 20), color)), f"{at}.txt": f"all {color}".encode()}
    data.write(folder / "colors.tar", tar(members))


def test_they_learn(cli, tmp_path, real_tokenizer):  # noqa: F811
    save_models(tmp_path, real_tokenizer("google-bert/bert-base-uncased"))
    save_data(tmp_path)
    (tmp_path / "job.py").write_text(JOB)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "job.py"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true"}
    output = cli.spawn(sys.executable, *launch, env=variables).finish(timeout=280).stdout

    held_out = shardfeed.Dataset(tmp_path / "reviews.csv", "validation", holdout={"validation": 0.1})
    assert re.findall(r"accuracy (\S+) on (\d+)", output) == [("100.0%", str(len(held_out)))]
    ((before, after),) = re.findall(r"held-out loss (\S+) before, and (\S+) after", output)
    assert float(after) < float(before) / 4
    assert float(re.findall(r"preference loss (\S+)", output)[-1]) < 0.4
    # Guessing among four gives 1.39.
    assert min(map(float, re.findall(r"contrastive loss (\S+)", output)[-3:])) < 0.7
