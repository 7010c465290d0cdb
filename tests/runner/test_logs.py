"""One's own logs: their times, and their bodies as a server sees them."""

import json
import math

import pytest
from support import cli

from benchclient.errors import BadInput
from benchclient.options.spec import Spec
from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Generation
from benchclient.runner.abilities import check_protocol
from benchclient.runner.plan import make_plan
from benchclient.runner.prompt_rows import prompt_rows

ASKED = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "m", "messages": ASKED}
NOON = 1_740_830_400  # 2025-03-01T12:00:00Z
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


def written(tmp_path, *rows):
    path = tmp_path / "log.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def planned(tmp_path, *rows, **options):
    return make_plan(Spec(dataset=written(tmp_path, *rows), **options))


def sent(plan, **generation):
    protocol, jobs = PROTOCOLS[plan.spec.wire], plan.measured()
    return [json.loads(protocol.encode(Generation(**generation), job.request)) for job in jobs]


def test_a_log_is_replayed_as_recorded(scripted, run, tmp_path):
    history = [*ASKED, {"role": "assistant", "content": "Yes?"}, *ASKED]
    bodies = [
        {"messages": history, "user": "u1", "stop": None, "metadata": {"a": [1.5]}},
        CHAT | {"max_completion_tokens": 9, "temperature": 0, "stream": True},
        CHAT | {"stream": False},
    ]
    rows = [
        {"timestamp": (NOON + 4) * 1000, "payload": bodies[2], "headers": {"Cookie": "private"}},
        {"timestamp": "2025-03-01T20:00:00+08:00", "request": {"body": json.dumps(bodies[0])}},
        {"timestamp": NOON + 2.0, "status": 200, **bodies[1]},
    ]
    whole = {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}
    server = scripted(lambda one: one.say("a") if one.body["stream"] else one.answer(200, whole))
    outcome = run(server, "--dataset", written(tmp_path, *rows), "--time-scale", 10)
    seen = [post.body for post in server.posts]
    assert seen == [bodies[0] | STREAMING, bodies[1] | STREAMING, bodies[2]]
    dues = sorted(record["due_s"] for record in outcome.records)
    assert [due - dues[0] for due in dues] == pytest.approx([0, 0.2, 0.4], abs=1e-4)
    assert "not_streamed" not in outcome.warnings
    assert not any("private" in file.read_text() for file in outcome.folder.iterdir())


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("openai-completions", {"prompt": ["one"], "echo": False}),
        ("openai-completions", {"prompt": [1, 2]}),
        ("openai-responses", {"input": [{"type": "function_call_output", "output": "3"}]}),
        ("anthropic-messages", CHAT | {"system": "Be brief.", "max_tokens": 5}),
    ],
)
def test_every_route_keeps_its_body(tmp_path, protocol, body):
    row = {"ts": NOON, "request": body}
    plan = planned(tmp_path, row, protocol=protocol)
    check_protocol(plan)
    added = STREAMING if "prompt" in body else {"stream": True}
    assert sent(plan, model="other") == [body | added]
    assert [one["request"] for one in prompt_rows(plan)] == [body]
    with pytest.raises(BadInput, match=rf"line 2 .*does not fit openai-chat.*fits: {protocol}"):
        check_protocol(planned(tmp_path, {"ts": NOON, "request": CHAT}, row))


def test_flags_override_a_body(tmp_path):
    bodies = (CHAT | STREAMING | {"max_completion_tokens": 99, "temperature": 1}, CHAT)
    rows = ({"ts": NOON, "request": body} for body in bodies)
    plan = planned(tmp_path, *rows, model="new", max_tokens=7)
    flags = {"model": "new", "messages": ASKED, "stream": False, "temperature": 0, "user": "u"}
    assert sent(plan, stream=False, sampling={"temperature": 0}, extra_body={"user": "u"}) == [
        flags | {"max_completion_tokens": 7},
        flags | {"max_tokens": 7},
    ]


@pytest.mark.parametrize(
    ("key", "times"),
    [
        ("timestamp", [str(NOON), (NOON + 1.5) * 1e6]),
        ("time", [NOON * 10**9, "2025-03-01T12:00:01.500000000Z"]),
        ("created_at", ["2025/03/01 23:59:59", "2025-03-02 00:00:00,5"]),
        ("timestamp_ms", [0, 1500]),
    ],
)
def test_times(tmp_path, key, times):
    plan = planned(tmp_path, *({key: time, "request": CHAT} for time in times))
    assert [job.due_s for job in plan.measured()] == [0, 1.5]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"ts": 1500, "request": CHAT}, "whose unit cannot be told"),
        ({"ts": "2025-03-01 12:00:00", "request": CHAT}, "a time like the first row's"),
        ({"ts": "2025-13-01T12:00:00Z", "request": CHAT}, "expected a time such as"),
        ({"request": CHAT}, "expected `timestamp`"),
        ({"ts": NOON, "request": '{"messages": [{"ro'}, "a whole JSON body"),
        ({"ts": NOON, "request": {"messages": ["Hi"]}}, "at least one message"),
        ({"ts": NOON, "request": CHAT | {"max_tokens": "9"}}, "a whole number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, words):
    with pytest.raises(BadInput, match=f"line 2 .*{words}"):
        planned(tmp_path, {"ts": NOON, "request": CHAT}, row)


@pytest.mark.parametrize("row", [CHAT, {"body": CHAT}])
def test_rows_that_are_prompts_too_are_a_log_only_when_asked(tmp_path, row):
    row = row | {"timestamp": NOON}
    plain = planned(tmp_path, row)
    assert not plain.replays
    assert any("--dataset-type log" in note for note in plain.workload.notes)
    assert planned(tmp_path, row, dataset_type="log").replays
    assert planned(tmp_path, row, time_scale=2).replays


def test_prompts_writes_a_log(tmp_path):
    rows = ({"ts": NOON + n, "request": CHAT} for n in (3, 0))
    listed = cli("prompts", "--dataset", written(tmp_path, *rows)).out.splitlines()
    again = planned(tmp_path, *map(json.loads, listed))
    assert [job.due_s for job in again.measured()] == [0, 3]


@pytest.mark.parametrize(("options", "limit"), [({}, -1), ({"max_tokens": 5}, 5)])
def test_a_limit_of_minus_one_is_no_limit(tmp_path, options, limit):
    plan = planned(tmp_path, {"timestamp": NOON, "request": CHAT | {"max_tokens": -1}}, **options)
    assert [body["max_tokens"] for body in sent(plan)] == [limit]


@pytest.mark.parametrize(
    ("odd", "as_sent", "found"),
    [
        ({"temperature": math.nan}, {"temperature": None}, "NaN in `temperature`"),
        (
            {"logit_bias": {"7": -math.inf}},
            {"logit_bias": {"7": None}},
            "-Infinity in `logit_bias`",
        ),
        (
            {"messages": [ASKED[0] | {"weight": math.inf}]},
            {"messages": [ASKED[0] | {"weight": None}]},
            "Infinity in `messages`",
        ),
    ],
)
def test_a_number_that_json_lacks_is_sent_as_null_with_a_note(tmp_path, odd, as_sent, found):
    unsent = {"ts": NOON, "request": CHAT, "latency": math.nan}
    plan = planned(tmp_path, unsent, *[{"ts": NOON + 1, "request": CHAT | odd}] * 2)
    assert sent(plan)[1:] == [CHAT | as_sent | STREAMING] * 2
    assert [note for note in plan.workload.notes if "NaN" in note] == [
        f"{tmp_path}/log.jsonl, line 2 (row #1): found {found}. JSON has no NaN or Infinity, so "
        "null takes its place. Rows with one: 2."
    ]


def test_that_note_is_also_shown_for_rows_that_are_read_as_prompts(scripted, run, tmp_path):
    server, path = scripted(), written(tmp_path, CHAT | {"logit_bias": {"7": -math.inf}})
    outcome = run(server, "--dataset", path, "--lang", "zh")
    assert outcome.code == 0 and server.posts[0].body["logit_bias"] == {"7": None}
    assert "-Infinity" in outcome.err and "已用 null 代替" in outcome.err
