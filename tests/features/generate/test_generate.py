"""`benchclient generate`, through real processes."""

import csv
import fcntl
import json
import random
import signal
import threading
import time
from collections import Counter
from email.utils import formatdate

import openpyxl
import pytest
from support import DONE, FINISH, cli, delta, read_lines, token, wait_for

from benchclient.features.generate.api import generate as generate_in_python
from benchclient.features.generate.journal import response_length
from benchclient.features.generate.tally import length_score

TEMPLATES = {
    "感受": "{1.年龄（岁）}岁的{职业}，对服务{满意度}。请写出感受。",
    "建议": "编号{编号}：住在{城市}的{职业}有什么建议？",
    "期望": "{城市}的居民{备注}有什么期望？",
}


@pytest.fixture
def generate(tmp_path):
    """From rows.jsonl to out.jsonl, unless the flags say otherwise."""

    def start(server, *flags):
        usual = ["--url", server.url, "--input", "rows.jsonl", "--output", "out.jsonl"]
        outcome = cli("generate", *usual, *flags, cwd=tmp_path)
        outcome.folder = max(tmp_path.glob("results/*"), default=None)
        return outcome

    return start


@pytest.fixture
def rows(tmp_path):
    def write(*given):
        lines = (json.dumps({"prompt": one} if isinstance(one, str) else one) for one in given)
        (tmp_path / "rows.jsonl").write_text("\n".join(lines))

    return write


def echo(request):
    request.say("re: ", request.body["messages"][-1]["content"])


def read_table(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    header, *lines = openpyxl.load_workbook(path).active.values
    return [dict(zip(header, line, strict=True)) for line in lines]


@pytest.mark.parametrize(
    ("text", "length"),
    [("用GPU写", 2), ("用 GPU 写。", 3), ("it's a2b café x_y 42", 2), ("㐀かな", 0), ("", 0)],
)
def test_longwriters_count(text, length):
    assert response_length(text) == length


def test_longwriters_score():
    scores = [length_score(300, written) for written in (0, 100, 150, 300, 750, 1200)]
    assert scores == pytest.approx([0, 0, 50, 100, 50, 0])


def test_longbench_write_is_killed_and_resumes(data, simulator, background, generate, tmp_path):
    source, journal = data / "longwriter" / "longbench_write.jsonl", tmp_path / "out.jsonl.journal"
    server = simulator("--ttft-ms", 80, "--itl-ms", 0, "--output-tokens", 600)
    flags = ["--input", source, "--output", "out.jsonl", "--batch_size", 4]
    process = background("generate", "--url", server.url, *flags)
    wait_for(lambda: journal.exists() and journal.read_bytes().count(b"\n") > 41)
    process.kill()
    process.wait()
    saved = journal.read_bytes().count(b"\n") - 1
    with journal.open("ab") as file:
        file.write(b'{"row":119,"column":"resp')

    done = generate(server, *flags)
    assert done.code == 0 and done.summary["requests"]["sent"] == 120 - saved < 80
    written = read_lines(tmp_path / "out.jsonl")
    assert [dict(list(row.items())[:3]) for row in written] == read_lines(source)
    assert all(row["response_length"] == response_length(row["response"]) > 500 for row in written)
    assert sorted(one["row"] for one in read_lines(journal)[1:]) == list(range(120))
    assert "雷锋" in (tmp_path / "out.jsonl").read_text(encoding="utf-8")
    bands = done.summary["generation"]["by_length"]
    assert [band["least"] for band in bands] == [0, 500, 2000, 4000]
    assert sum(band["answers"] for band in bands) == 120
    assert "Length asked" in done.out and "Length asked" in cli("report", done.folder).out

    again = generate(server, *flags, "--lang", "zh")
    assert (again.code, again.folder) == (0, done.folder) and "要求长度" in again.out


@pytest.mark.parametrize("flags", [[], ["--longwriter"], ["--protocol", "mindie-native"]])
def test_replies_of_32768_tokens_arrive_whole(flags, simulator, generate, rows, tmp_path):
    rows("Write a novel.")
    server = simulator("--ttft-ms", 0, "--itl-ms", 0, "--output-tokens", 40000)
    done = generate(server, *flags)
    [row] = read_lines(tmp_path / "out.jsonl")
    assert (done.code, row["response_length"], row["finish_reason"]) == (0, 32768, "length")
    assert "cut off by a length limit: 1" in done.out


def test_a_nan_becomes_null_with_a_note(scripted, generate, rows, tmp_path):
    rows("a", {"prompt": "b", "score": float("nan")})
    done = generate(scripted())
    assert done.code == 0 and "line 2 (row #1): found NaN in `score`" in done.err
    assert read_lines(tmp_path / "out.jsonl")[1]["score"] is None


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
@pytest.mark.slow
def test_a_survey_gets_its_three_columns(suffix, simulator, generate, tmp_path):
    """The survey is made up, from words that a model wrote."""
    pick = random.Random(0).choice
    table = [["编号", "1.年龄（岁）", "职业", "城市", "满意度", "备注", "建议"]]
    for number in range(2019):
        facts = pick(["教师", "司机"]), pick(["成都", "西安"]), pick(["满意", "不满意"])
        table.append([f"{number:05}", str(18 + number % 60), *facts, pick(["", "甲,\n乙"]), ""])
    if suffix == "csv":
        with (tmp_path / "in.csv").open("w", encoding="gbk", newline="") as file:
            csv.writer(file).writerows(table)
    else:
        book = openpyxl.Workbook()
        for line in table:
            book.active.append(line)
        book.save(tmp_path / "in.xlsx")
    server = simulator("--ttft-ms", 0, "--itl-ms", 0, "--output-tokens", 4)
    flags = ["--input", f"in.{suffix}", "--output", f"out.{suffix}", "--system", "你是受访者。"]
    flags += [f"--template={name}={text}" for name, text in TEMPLATES.items()]

    assert generate(server, *flags, "--rows", "1-10").summary["requests"]["sent"] == 30
    done = generate(server, *flags, "--concurrency", 64)
    assert done.code == 0 and done.summary["requests"]["sent"] == 3 * 2009
    written = read_table(tmp_path / f"out.{suffix}")
    assert [[row[name] or "" for name in table[0][:6]] for row in written] == [
        line[:6] for line in table[1:]
    ]
    assert all(len(row[name]) == 4 for row in written for name in TEMPLATES)


def test_a_dry_run_and_a_missing_column(scripted, generate, rows, tmp_path):
    rows({"城市": "成都", "model": "Y"}, {"城市": "西安", "model": None})
    server, flags = scripted(), ["--template", "a={城市}{model}", "--template", "b={城市}?"]
    done = generate(server, *flags, "--rows", 2, "--dry-run")
    shown = [json.loads(line) for line in done.out.splitlines()]
    assert [(one["column"], one["prompt"]) for one in shown] == [("a", "西安"), ("b", "西安?")]
    for wrong in (["--template", "{年龄}"], ["--column", "年龄"], []):
        done = generate(server, *wrong)
        assert done.code == 2 and "城市, model" in done.err
    assert not server.gets and [one.name for one in tmp_path.iterdir()] == ["rows.jsonl"]


def test_passing_faults_are_retried_and_others_wait_for_the_next_run(
    scripted, generate, rows, tmp_path
):
    tries = Counter()

    def script(request):
        prompt = request.body["messages"][-1]["content"]
        tries[prompt] += 1
        if prompt == "dropped" and tries[prompt] == 1:
            request.stream(token("half"))
        elif prompt.isdigit() and tries[prompt] <= {"503": 1, "400": 1, "500": 2}[prompt]:
            request.answer(int(prompt), {"error": "no"})
        else:
            echo(request)

    rows("fine", "503", "dropped", "400", "500")
    server = scripted(script)
    done = generate(server, "--retries", 1)
    assert done.code == 1 and "undone: 2" in done.out and "prompts_repeated" not in done.warnings
    assert tries == {"fine": 1, "503": 2, "dropped": 2, "400": 1, "500": 2}
    assert [one["seq"] for one in done.records] == list(range(8))
    errors = [row["error"] for row in read_lines(tmp_path / "out.jsonl")]
    assert errors == [None, None, None, "http_400: no", "http_500: no"]
    assert generate(server).code == 0 and len(server.posts) == 10
    assert all(r["response"] == f"re: {r['prompt']}" for r in read_lines(tmp_path / "out.jsonl"))


@pytest.mark.parametrize("wait", [lambda: 2, lambda: formatdate(time.time() + 3, usegmt=True)])
def test_retry_after_holds_back_every_row(wait, scripted, generate, rows):
    def script(request):
        if request.number:
            return echo(request)
        return request.answer(429, {"error": "slow down"}, **{"Retry-After": wait()})

    rows(*"abcdefgh")
    server = scripted(script)
    done = generate(server, "--concurrency", 1)
    assert done.code == 0 and done.errors == {"http_429": 1} and not done.summary["missed"]
    early = [post.prompt for post in server.posts if post.at < server.posts[0].at + 1.9]
    assert early == ["a", "b"]  # the second was in the worker's hand


@pytest.mark.slow
def test_waiting_behind_a_long_reply_uses_up_no_try(scripted, generate, rows):
    busy = threading.Lock()

    def script(request):
        if not busy.acquire(blocking=False):
            return request.answer(429, {"error": "one at a time"})
        time.sleep(5)
        busy.release()
        return echo(request)

    rows("a", "b")
    server = scripted(lambda request: script(request) if request.number < 5 else echo(request))
    assert generate(server, "--retries", 3).code == 0 and len(server.posts) == 6


def test_a_server_that_stays_down_or_refuses(scripted, generate, rows, tmp_path):
    rows(*map(str, range(1000)))
    refusing = scripted(lambda request: request.answer(401, {"error": "bad key"}))
    done = generate(refusing)
    assert done.code == 2 and "bad key" in done.err and len(refusing.posts) < 100
    failing = scripted(lambda request: request.answer(503, {"error": "down"}))
    done = generate(failing, "--retries", 0, "--temp", 1)  # no answer yet, so settings may change
    assert done.code == 1 and "gave_up" in done.warnings and len(failing.posts) < 200
    assert len(read_lines(tmp_path / "out.jsonl")) == 1000


def test_short_answers_are_asked_again_a_bounded_number_of_times(
    scripted, generate, rows, tmp_path
):
    def script(request):
        lengths = {"grows": [1, 5], "never": [1, 3, 2]}[request.body["messages"][-1]["content"]]
        request.say("字" * lengths[request.body["seed"] - 7])

    rows("grows", "never")
    server = scripted(script)
    done = generate(server, "--min-length", 5, "--retries", 2, "--seed", 7)
    grows, never = read_lines(tmp_path / "out.jsonl")
    assert (done.code, len(server.posts), grows["response_length"]) == (1, 5, 5)
    assert never["response"] == "字字字" and never["error"].startswith("too_short")
    assert generate(server, "--min-length", 3, "--seed", 7).code == 0 and len(server.posts) == 5


def test_other_prompts_or_settings_are_not_mixed_in(scripted, generate, rows, tmp_path):
    rows("a", "b")
    server = scripted(echo)
    assert generate(server, "--rows", 1).code == 0
    before = (tmp_path / "out.jsonl").read_bytes()
    other = scripted(echo, pages={"/v1/models": (200, {"data": [{"id": "other"}]})})
    for where, flags, words in [
        (server, ["--temperature", 1], "--temperature was not given and is 1"),
        (server, ["--system", "Be brief."], "another prompt"),
        (other, [], '--model was "m" and is "other"'),
    ]:
        done = generate(where, *flags)
        assert done.code == 2 and words in done.err and "--restart" in done.err
    rows("b", "a")
    assert generate(server).code == 2 and (tmp_path / "out.jsonl").read_bytes() == before
    assert generate(server, "--restart").code == 0
    assert [row["response"] for row in read_lines(tmp_path / "out.jsonl")] == ["re: b", "re: a"]


def test_nothing_of_the_users_is_replaced(scripted, generate, rows, tmp_path):
    rows({"prompt": "a", "response": "mine"})
    (tmp_path / "link.jsonl").symlink_to("rows.jsonl")
    (tmp_path / "hard.jsonl").hardlink_to(tmp_path / "rows.jsonl")
    (tmp_path / "old.csv").write_text("kept")
    server, renamed = scripted(), ["--response-column", "new"]
    for flags, words in [
        (["--output", "link.jsonl", "--restart"], "is the input"),
        (["--output", "hard.jsonl", "--restart"], "is the input"),
        (["--output", "old.csv", *renamed], "no journal"),
        ([], "--response-column"),
    ]:
        done = generate(server, *flags)
        assert done.code == 2 and words in done.err
    assert (tmp_path / "old.csv").read_text() == "kept" and not list(tmp_path.glob("*.journal"))
    assert generate(server, *renamed).code == 0
    [row] = read_lines(tmp_path / "out.jsonl")
    assert (row["response"], row["new"], row["new_error"]) == ("mine", "ab", None)


def test_ctrl_c_writes_what_there_is_and_a_second_copy_is_refused(
    scripted, background, generate, rows, tmp_path
):
    rows("a", "b")
    server = scripted(lambda request: request.hang() if request.number else echo(request))
    flags = ["--input", "rows.jsonl", "--output", "out.jsonl", "--concurrency", 1]
    process = background("generate", "--url", server.url, *flags)
    wait_for(lambda: len(server.posts) == 2)
    second = generate(server)
    assert second.code == 2 and "Another `generate`" in second.err
    process.send_signal(signal.SIGINT)
    assert "1 of 2 rows" in process.communicate(timeout=20)[0] and process.returncode == 130
    assert [row["response"] for row in read_lines(tmp_path / "out.jsonl")] == ["re: a", None]


def test_longwriters_flags(scripted, generate, rows, tmp_path):
    rows(*map(str, range(20)))
    together = threading.Barrier(20, timeout=10)
    server = scripted(lambda request: (together.wait(), request.say("a")))
    flags = ["--input_file", "rows.jsonl", "--output_file", "long.jsonl", "--batch_size", 2]
    flags += ["--temp", 0.5, "--top_p", 0.8, "--top_k", 50, "--seed", 3, "--fast_inference"]
    done = cli("generate", "--url", server.url, *flags, "--longwriter", cwd=tmp_path)
    assert done.code == 0 and "--repetition-penalty 1.1" in done.err
    assert "--top_k is sent to the server" in done.err
    post = min(server.posts, key=lambda post: post.body["prompt"])
    sent = {"prompt": "[INST]0[/INST]", "temperature": 0.5, "top_p": 0.8, "top_k": 50, "seed": 3}
    sent |= {"repetition_penalty": 1.1, "max_tokens": 32768}
    assert post.path == "/v1/completions" and sent.items() <= post.body.items()

    plain = scripted()
    assert generate(plain).code == 0 and len(plain.posts) == 20
    assert plain.posts[0].body.keys() == {"model", "messages", "stream", "stream_options"}


def test_cells_stay_text_and_whole_and_reasoning_stays_apart(scripted, rows, tmp_path, capsys):
    long = "长" * 40_000 + "😀" * 10
    replies = {
        "formula": [token("=1+1\tx")],
        "long": [token(long)],
        "apart": [delta(reasoning_content="hm"), token("-5")],
        "inline": [token("<think>\nso\n</think>\n\n#N/A\x0b")],
    }
    rows(*replies)
    server = scripted(
        lambda request: request.stream(
            *replies[request.body["messages"][0]["content"]], FINISH, DONE
        )
    )
    for name in ("out.xlsx", "out.csv"):
        paths = {"input": tmp_path / "rows.jsonl", "out": tmp_path / f"run-{name}"}
        made = generate_in_python(url=server.url, output=tmp_path / name, quiet=True, **paths)
        assert (made.passed, made.done, made.run.passed) == (True, 4, True)
    assert capsys.readouterr() == ("", "") and "4 of 4 rows" in made._repr_html_()

    table = read_table(tmp_path / "out.xlsx")
    assert "".join(table[1][name] for name in ("response", "response (2)", "response (3)")) == long
    assert [row["response_reasoning"] for row in table] == [None, None, "hm", "so"]
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"].data_type == "s"
    written = [row["response"] for row in read_table(tmp_path / "out.csv")]
    assert written == ["'=1+1\tx", long, "-5", "#N/A\x0b"]


def test_an_answer_may_quote_the_reasoning_tags(scripted, generate, rows, tmp_path):
    quote = "Use <think> and </think> around it."
    rows(quote, f" <think>so</think> {quote}")
    server = scripted(lambda request: request.say(request.body["messages"][0]["content"]))
    assert generate(server).code == 0
    written = read_lines(tmp_path / "out.jsonl")
    assert [row["response"] for row in written] == [quote, quote]
    assert [row.get("response_reasoning") for row in written] == [None, "so"]


def test_a_journal_that_the_first_release_holds_is_left_alone(scripted, generate, rows, tmp_path):
    rows("a")
    server = scripted(echo)
    with (tmp_path / "out.jsonl.journal").open("wb") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        refused = generate(server)
    assert (refused.code, server.posts) == (2, []) and "Another `generate`" in refused.err
    assert generate(server).code == 0


def test_a_resume_keeps_errors_asks_untried_rows_first_and_finds_a_new_folder(
    scripted, generate, tmp_path
):
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"prompt": "{x}"}}\n' for x in "abcd"))

    def script(request):
        prompt = request.body["messages"][-1]["content"]
        words = {"b": " ", "c": "marketing", "d": "fine"}
        request.answer(400, b"too long") if prompt == "a" else request.say(words[prompt])

    server = scripted(script)
    flags = ("--out", "r", "--retries", 0, "--concurrency", 1, "--header", "X-Team: marketing")
    usual = ("--url", server.url, "--input", "rows.jsonl", "--output", "out.jsonl", *flags)
    codes = [cli("generate", *usual, "--rows", rows, cwd=tmp_path).code for rows in ("1-2", 3)]
    written = read_lines(tmp_path / "out.jsonl")
    assert [(row["error"] or "")[:5] for row in written] == ["http_", "empty", "", ""]
    assert (codes, written[2]["response"]) == ([1, 0], "marketing")
    assert cli("generate", *usual, cwd=tmp_path).code == 1 and (tmp_path / "r-3").is_dir()
    assert [post.prompt for post in server.posts[3:]] == ["d", "a", "b"]


def test_headings_that_are_mistyped_or_missing(scripted, tmp_path):
    (tmp_path / "s.csv").write_text("1.年龄（岁）,职业,,\n30,教师,甲,乙\n", encoding="utf-8")
    usual = ("generate", "--url", scripted().url, "--input", "s.csv", "--output", "o.csv")
    done = cli(*usual, "--template", "{1.年龄}岁的{职业}", cwd=tmp_path)
    assert done.code == 2 and "no column `1.年龄`" in done.err
    assert cli(*usual, "--template", r"请回答：\n{职业}", cwd=tmp_path).code == 0
    assert "30,教师,甲,乙," in (tmp_path / "o.csv").read_text(encoding="utf-8")


def test_a_rerun_goes_on_to_seeds_that_were_not_tried(scripted, generate, rows):
    rows("short")
    server = scripted()
    for _ in range(2):
        assert generate(server, "--min-length", 9, "--retries", 2, "--seed", 7).code == 1
    assert [post.body["seed"] for post in server.posts] == [7, 8, 9, 10, 11, 12]


def test_a_system_prompt_in_nobodys_home_is_the_users_mistake(scripted, generate, rows):
    rows("a")
    done = generate(scripted(), "--system", "@~no-such-user/system.txt")
    assert done.code == 2 and "Cannot read ~no-such-user/system.txt" in done.err
