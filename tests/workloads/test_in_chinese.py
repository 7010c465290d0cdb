"""Mistakes in a data set, and notes on how it was read, hold no English prose in Chinese."""

import re
from pathlib import Path

import pytest

from benchclient.base.language import speaking
from benchclient.errors import BadInput
from benchclient.options.option import build
from benchclient.options.spec import Spec
from benchclient.runner.abilities import check_protocol
from benchclient.runner.plan import make_plan

PROSE = re.compile(r"(?<![\w-])[A-Za-z]{2,}[,.;:]? [a-z]{2,}\b")
CHAT = '{"conversations": [{"from": "gpt", "value": "你"}, {"from": "human", "value": "好"}]}'


def said(name, text, options):
    """The error, or else the notes."""
    Path(name).write_text(text, encoding="utf-8")
    try:
        plan = make_plan(build(Spec, {"dataset": name, **options}))
        check_protocol(plan)
    except BadInput as error:
        return str(error)
    return "\n".join(plan.workload.notes)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.jsonl", '{"prompt": "甲"}\n{"prompt" "乙"}', {}),
        ("a.json", '[{"prompt": "甲"},', {}),
        ("a.jsonl", '{"prompt": "甲", "max_tokens": 0}', {}),
        ("a.jsonl", '{"prompt": "甲", "image": "乙"}', {}),
        ("a.jsonl", '{"prompt": "甲"}\n{"乙": 1}', {}),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', {}),
        ("a.jsonl", '{"prompt": "甲", "seed": 1, "system": "乙", "丙": 1}', {}),
        ("a.jsonl", '{"prompt": "甲", "system": "乙"}', {"protocol": "openai-completions"}),
        ("a.jsonl", CHAT, {}),
        ("a.csv", "甲,乙\n1,2\n", {}),
        ("a.csv", "prompt,乙\n甲,2,3\n", {}),
        ("a.csv", 'prompt,乙\n"甲,2\n', {}),
        ("a.csv", "标题\nprompt,乙,丙\n甲,2,3\n", {}),
        ("a.csv", "question,A,B,answer\n甲,乙,丙,丁\n", {}),
        ("a.csv", "input_tokens,output_tokens\n1.024,1\n", {}),
        ("a.csv", "input_tokens,output_tokens\n0,1\n8,1\n", {}),
        ("a.txt", "甲\n", {"rows": "5"}),
        ("a.txt", "甲\n", {"template": "{乙}"}),
        ("a.txt", "甲\n", {"shots": 2}),
        ("a.txt", "甲\n", {"think_time": 1}),
        ("a.txt", "甲\n", {"rate": 1e-9}),
        ("a.txt", "甲\n乙\n丙\n", {"protocol": "openai-embeddings", "batch": 2}),
        ("a.txt", "甲\n", {"dataset": "."}),
        ("a.txt", "", {"dataset": "sample", "subjects": "zh_sceince"}),
        ("a.txt", "", {"dataset": "sample", "shots": 9}),
    ],
)
def test_no_english_is_left(name, text, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert PROSE.search(said(name, text, options))
    with speaking("zh"):
        chinese = said(name, text, options).replace("Request tokens、Response tokens", "")
    assert re.search("[。：]", chinese) and not PROSE.search(chinese), chinese
