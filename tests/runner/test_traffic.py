"""Synthetic lengths, the prefix cache, conversations, traces and structured output."""

import json
import random
import statistics
from itertools import combinations

import pytest
from support import DONE, FINISH, cli, event, token, usage
from tokenizers import Tokenizer, models, pre_tokenizers

from benchclient.options.distributions import parse_lengths

FAST = ("--ttft-ms", 5, "--itl-ms", 1, "--output-tokens", 40)
SYNTHETIC = ("--dataset", "synthetic", "--input-tokens")


def counting(per_word=1, template=0):
    def script(request):
        words = len(request.body["messages"][0]["content"].split())
        counts = usage(request.body["max_tokens"], round(words * per_word) + template)
        request.stream(token("a"), FINISH, counts, DONE)

    return script


def common(one, other):
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def word_tokenizer(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    (tmp_path / "tokenizer.json").write_text(tokenizer.to_str())
    return ("--tokenizer", tmp_path / "tokenizer.json")


@pytest.mark.parametrize(
    ("text", "mean", "least", "most"),
    [
        ("2k", 2048, 2048, 2048),
        ("10-20", 15, 10, 20),
        ("normal:100:50:80:120", 100, 80, 120),
        ("lognormal:100:0.5:50:200", 110, 50, 200),
        ("zipf:2:1:3", 1.632, 1, 3),
    ],
)
def test_distributions(text, mean, least, most):
    rng = random.Random(0)
    drawn = [parse_lengths(text).draw(rng) for _ in range(20_000)]
    assert (statistics.mean(drawn), min(drawn), max(drawn)) == (
        pytest.approx(mean, 0.02),
        least,
        most,
    )


@pytest.mark.parametrize("text", ["0", "20-10", "normal:5", "zipf:1:1:9", "normal:nan:1", "many"])
def test_lengths_that_make_no_sense(text):
    with pytest.raises(ValueError, match="uniform:MIN:MAX"):
        parse_lengths(text)


def test_lengths_are_exact_with_a_tokenizer_also_under_a_chat_template(
    run, scripted, word_tokenizer
):
    server = scripted(counting(template=14))
    flags = (*SYNTHETIC, 256, "--output-tokens", "5-9", "--requests", 20, *word_tokenizer)
    done = run(server, *flags, "--warmup", 1)
    assert {record["input_tokens"] for record in done.records} == {256}
    assert {post.body["max_tokens"] for post in server.posts[3:]} == {5, 6, 7, 8, 9}
    assert server.posts[-1].body["ignore_eos"] and done.summary["lengths"]["exact_share"] == 1
    uncalibrated = run(server, *flags)
    assert "256" in uncalibrated.warnings["lengths_differ"] and "270" in uncalibrated.out


def test_without_a_tokenizer_lengths_are_calibrated(run, scripted):
    done = run(scripted(counting(1.3, 20)), *SYNTHETIC, "100-3000", "--requests", 9, "--warmup", 1)
    assert done.summary["lengths"]["error_max"] <= 3 and "lengths_differ" not in done.warnings


def test_prompts_of_128k_tokens(run, scripted):
    done = run(scripted(counting()), *SYNTHETIC, "128k", "--requests", 6, "--concurrency", 2)
    assert {record["input_tokens"] for record in done.records} == {131_072}


@pytest.mark.parametrize("prompts", [(*SYNTHETIC, 50), ("--cache", "cold")])
def test_cold_prompts_are_new_in_every_run_and_still_pair(run, scripted, prompts):
    server = scripted()
    first, second = (run(server, *prompts, "--requests", 10) for _ in range(2))
    assert max(common(a.prompt, b.prompt) for a, b in combinations(server.posts, 2)) < 25
    assert [one["prompt_hash"] for one in first.records] == [
        one["prompt_hash"] for one in second.records
    ]
    assert first.manifest["workload"]["salt"] != second.manifest["workload"]["salt"]
    assert first.summary["prefix_cache"]["shareable_share"] == 0


def test_prefix_groups_are_shared_measured_and_primed(run, scripted):
    server = scripted()
    flags = (*SYNTHETIC, 1000, "--prefix-tokens", 750, "--prefix-groups", 3, "--requests", 30)
    done = run(server, *flags, "--cache", "warm")
    primers, measured = server.posts[:3], server.posts[3:]
    assert (len(measured), {post.body["max_tokens"] for post in primers}) == (30, {1})
    for primer in primers:
        assert len(primer.prompt.split()) in (750, 751)
        assert sum(common(primer.prompt, post.prompt) > 2500 for post in measured) == 10
    assert done.summary["prefix_cache"]["shareable_share"] == pytest.approx(
        0.75 * 27 / 30, abs=0.03
    )


def test_an_exams_shots_are_primed(run, scripted):
    server = scripted()
    done = run(server, "--cache", "warm")
    primers, measured = server.posts[:-48], server.posts[-48:]
    for post in measured:
        assert max(common(one.prompt, post.prompt) for one in primers) > post.prompt.rindex("\n\n")
    assert done.summary["prefix_cache"]["shareable_share"] > 0.6 and "repeats" in done.out


@pytest.fixture
def chats(tmp_path):
    def chat(name):
        said = [
            ("user", f"{name}1"),
            ("assistant", "old"),
            ("user", f"{name}2"),
            ("user", f"{name}3"),
        ]
        return {"messages": [{"role": role, "content": text} for role, text in said]}

    return ("--dataset", write_lines(tmp_path / "chats.jsonl", map(chat, "xy")), "--no-shuffle")


def test_a_conversation_carries_the_real_replies(run, scripted, chats):
    server = scripted(lambda request: request.say(f"reply{request.number}"))
    done = run(server, *chats, "--concurrency", 1, "--think-time", 0.3)
    said = [message["content"] for message in server.posts[2].body["messages"]]
    assert said == ["x1", "reply0", "x2", "reply1", "x3"]
    first, second = done.records[:2]
    assert second["sent_s"] - first["ended_s"] >= 0.3 and second["ttft_ms"] < 300
    assert {turn: one["ok"] for turn, one in done.summary["by_turn"].items()} == {
        "1": 2,
        "2": 2,
        "3": 2,
    }
    assert "prompts_repeated" not in done.warnings and "Turn" in done.out
    trimmed = run(server, *chats, "--requests", 4).summary
    assert (trimmed["requests"]["sent"], trimmed["conversations"]["started"]) == (4, 2)
    paused = run(server, *chats, "--concurrency", 2, "--think-time", 5, "--duration", 1)
    assert paused.summary["requests"]["sent"] == 2
    assert run(server, *chats, "--rate", 50).summary["metrics"]["ttft_from_due_ms"]["n"] == 6


def test_a_failed_turn_ends_its_conversation_visibly(run, scripted, chats):
    server = scripted(lambda r: r.answer(500, b"no") if r.number == 1 else r.say("a"))
    done = run(server, *chats, "--concurrency", 1)
    assert [post.prompt for post in server.posts] == ["x1", "x2", "y1", "y2", "y3"]
    assert done.summary["conversations"] == {
        "started": 2,
        "completed": 1,
        "broken": 1,
        "turns_not_sent": 1,
    }
    assert "1 of 2 conversations" in done.warnings["conversations_broken"]


@pytest.mark.parametrize(("name", "requests"), [("sharegpt/sample.json", 9), ("mt-bench", 160)])
def test_real_conversations(run, simulator, data, name, requests):
    done = run(simulator(*FAST), "--dataset", data / name, "--requests", requests)
    assert (done.summary["requests"]["ok"], done.summary["by_turn"]["2"]["ok"] > 0) == (
        requests,
        True,
    )


TRACES = {
    "azure.csv": "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:58.0000001,30,4\r\n"
    "2023-11-17 00:00:04.0000001,50,6\r\n2023-11-17 00:00:00.0000001,40,5\r\n",
    "burst.csv": "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "5,a,30,4,34,x\n6,a,9,0,9,x\n7,a,40,5,45,x\n11,a,50,6,56,x\n",
    "moon.jsonl": "".join(
        json.dumps(
            {"timestamp": ms, "input_length": n, "output_length": n // 10 + 1, "hash_ids": [n]}
        )
        + "\n"
        for ms, n in ((0, 30), (2000, 40), (6000, 50))
    ),
}


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_is_replayed_on_its_own_times(run, scripted, tmp_path, name):
    (tmp_path / name).write_text(TRACES[name], newline="")
    done = run(scripted(counting()), "--dataset", name, "--time-scale", 10)
    began = done.records[0]["due_s"]
    seen = [
        (round(r["due_s"] - began, 3), r["input_tokens"], r["max_tokens"]) for r in done.records
    ]
    assert seen == [(0, 30, 4), (0.2, 40, 5), (0.6, 50, 6)]
    assert done.summary["load"]["concurrency"] is None


def test_a_part_of_a_trace_starts_at_once(tmp_path):
    (tmp_path / "moon.jsonl").write_text(TRACES["moon.jsonl"])
    printed = cli("prompts", "--dataset", tmp_path / "moon.jsonl", "--rows", "2-").out
    assert [json.loads(line)["due_s"] for line in printed.splitlines()] == [0, 4]


def test_mooncake_blocks_are_shared(data):
    trace = data / "traces" / "mooncake_conversation_trace.jsonl"
    printed = cli("prompts", "--dataset", trace, "--requests", 2).out
    first, second = (json.loads(line)["prompt"].split() for line in printed.splitlines())
    rows = [json.loads(line) for line in trace.read_text().splitlines()[:2]]
    assert [len(first), len(second)] == [row["input_length"] for row in rows]
    assert common(first, second) // 512 == common(*(row["hash_ids"] for row in rows)) > 0


def test_rows_carry_their_own_request(run, scripted, tmp_path):
    parts = [{"type": "text", "text": "?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    tools = [{"type": "function", "function": {"name": "f"}}]
    rows = [
        {"prompt": "a", "model": "lora", "max_tokens": 3},
        {"messages": [{"role": "user", "content": parts}], "tools": tools},
    ]
    server, flags = (
        scripted(),
        ("--dataset", write_lines(tmp_path / "own.jsonl", rows), "--no-shuffle"),
    )
    done = run(server, *flags, "--concurrency", 1)
    first, second = (post.body for post in server.posts)
    assert (first["model"], first["max_tokens"], second["model"], second["max_tokens"]) == (
        "lora",
        3,
        "m",
        512,
    )
    assert (second["tools"], second["messages"][0]["content"]) == (tools, parts)
    assert {name: one["ok"] for name, one in done.summary["by_model"].items()} == {
        "lora": 1,
        "m": 1,
    }


SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'


@pytest.mark.parametrize("protocol", ["openai-chat", "tgi"])
@pytest.mark.parametrize(
    "guide",
    [("--json-schema", SCHEMA), ("--json-object",), ("--regex", "[0-9]{3}"), ("--choice", "是,否")],
)
def test_each_kind_of_structure(run, simulator, protocol, guide):
    done = run(simulator(*FAST, "--style", "tgi"), "--protocol", protocol, *guide, "--requests", 3)
    assert (done.code, done.summary["structured"]["valid_share"]) == (0, 1)


def test_every_reply_is_checked(run, scripted):
    replies = ['{"n": 1}', '{"n": "1"}', '{"n": NaN}', '{"n": 2}']
    server = scripted(lambda request: request.say(replies[request.number]))
    done = run(
        server, "--json-schema", SCHEMA, "--requests", 4, "--concurrency", 1, "--slo", "valid>=90%"
    )
    assert [record.get("invalid") for record in done.records] == [
        None,
        "$.n fails the schema's `type`",
        "not JSON",
        None,
    ]
    assert (done.code, done.summary["structured"]["valid_share"]) == (
        1,
        0.5,
    ) and "50.0%" in done.out
    assert server.posts[0].body["response_format"]["json_schema"]["schema"] == json.loads(SCHEMA)


@pytest.mark.parametrize(("fault", "words"), [("broken", "http_"), ("ignored", "not JSON")])
def test_broken_guided_decoding_shows_as_exactly_that(run, simulator, fault, words):
    done = run(simulator(*FAST, "--guided", fault), "--json-schema", SCHEMA, "--max-tokens", 9)
    assert done.code == 1 and "while plain generation works" in done.out
    assert words in done.warnings["guided_decoding_broken"] or "server_error" in done.errors


def test_a_server_that_is_broken_altogether_is_not_blamed_on_the_guide(run, scripted):
    done = run(
        scripted(lambda request: request.answer(500, b"no")), "--json-object", "--requests", 2
    )
    assert done.code == 1 and "guided_decoding_broken" not in done.warnings


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--json-schema", '{"type": "no"}'), "a valid JSON Schema"),
        (("--regex", "("), "a regular expression"),
        (("--json-object", "--protocol", "triton"), "no structured output"),
        (("--input-tokens", 9), "only to --dataset synthetic"),
        (("--output-tokens", 9, "--max-tokens", 3), "below every reply length"),
        (("--time-scale", 2), "only to a trace"),
        ((*SYNTHETIC, 9, "--prefix-tokens", 9), "must be smaller"),
    ],
)
def test_flags_that_cannot_apply(run, scripted, flags, words):
    server = scripted()
    done = run(server, *flags)
    assert (done.code, server.posts) == (2, []) and words in done.err


def test_mindies_synthetic_config(scripted, tmp_path):
    config = {
        "Input": {"Method": "uniform", "Params": {"MinValue": 64, "MaxValue": 70}},
        "Output": {
            "Method": "gaussian",
            "Params": {"Mean": 80, "Var": 25, "MinValue": 1, "MaxValue": 128},
        },
        "RequestCount": 12,
    }
    (tmp_path / "synthetic.json").write_text(json.dumps(config))
    server = scripted(counting())
    flags = (
        "--DatasetType",
        "synthetic",
        "--SyntheticConfigPath",
        "synthetic.json",
        "--TestType",
        "openai",
    )
    done = cli(
        *flags,
        "--ModelName",
        "m",
        "--ModelPath",
        ".",
        "--Http",
        server.url,
        "--WarmupSize",
        0,
        cwd=tmp_path,
    )
    assert (done.code, len(server.posts)) == (0, 12)
    assert all(
        64 <= len(post.prompt.split()) <= 70 and 60 < post.body["max_tokens"] < 100
        for post in server.posts
    )


def test_a_sweep_searches_each_pair_of_lengths(scripted, tmp_path):
    server = scripted(counting())
    flags = ("--lengths", "30:4,60:8", "--concurrency", "1,2", "--requests", 2, "--warmup", 0)
    done = cli(
        "sweep",
        "--url",
        server.url,
        *flags,
        "--slo",
        "input_tokens_max<50",
        "--out",
        "s",
        cwd=tmp_path,
    )
    result = json.loads((tmp_path / "s" / "sweep.json").read_bytes())
    steps = [(step["lengths"], step["concurrency"], step["passed"]) for step in result["steps"]]
    assert steps == [*(("30:4", n, True) for n in (1, 2, 2)), *(("60:8", n, False) for n in (1, 2))]
    assert [one["best"] and one["best"]["concurrency"] for one in result["by_lengths"]] == [2, None]
    assert (done.code, result["best"]) == (1, None)
    assert [post.body["max_tokens"] for post in server.posts] == [4] * 10 + [8] * 4
    assert "60:8" in (tmp_path / "s" / "acceptance.csv").read_text()


def test_only_the_prefix_is_the_same_in_the_next_run(run, scripted):
    server = scripted()
    for _ in range(2):
        run(server, *SYNTHETIC, 100, "--prefix-tokens", 40, "--requests", 1)
    first, second = (post.prompt.split() for post in server.posts)
    assert len(first) == len(second) == 100 and 40 <= common(first, second) < 45


def test_lengths_are_read_by_name(tmp_path):
    (tmp_path / "lengths.csv").write_text("id,output_tokens,input_tokens\n1,5,100\n")
    row = json.loads(cli("prompts", "--dataset", tmp_path / "lengths.csv").out)
    assert (len(row["prompt"].split()), row["max_tokens"]) == (100, 5)


def test_repeats_take_the_next_conversations(run, scripted, chats):
    server = scripted()
    run(server, *chats, "--requests", 3, "--repeat", 2)
    assert [post.prompt for post in server.posts[::3]] == ["x1", "y1"]


def test_a_row_that_names_the_runs_own_model_is_counted_with_it(run, scripted, tmp_path):
    rows = [{"prompt": "a", "model": "m"}, {"prompt": "b"}]
    done = run(scripted(), "--dataset", write_lines(tmp_path / "rows.jsonl", rows))
    assert done.summary["by_model"]["m"]["ok"] == 2


@pytest.mark.parametrize(
    "counts",
    [
        {"usage": {"completion_tokens": 1, "prompt_tokens": 100, "prompt_cache_hit_tokens": 64}},
        {"usage": {"completion_tokens": 1, "prompt_tokens": 100}, "timings": {"cache_n": 64}},
    ],
)
def test_cached_tokens_under_other_names(run, scripted, counts):
    server = scripted(lambda request: request.stream(token("a"), FINISH, event(counts), DONE))
    assert run(server, "--requests", 1).summary["prefix_cache"]["cached_share"] == 0.64
