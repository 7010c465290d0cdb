"""Which part of a request a comparison names, for changes whose cause is known."""

import json
from xml.etree import ElementTree

import pytest
from changed import REASONS, write_pair
from support import ROOT, cli
from test_compare import write_repeats, write_run
from test_set_aside import HELD_BACK, amend, cached, ended_after

from benchclient.features.compare.api import compare
from benchclient.store.record import Failure


def why(base, new, **options):
    return compare(base, new, **options).summary["explanation"]


def named(explanation):
    return [part["name"] for part in explanation["parts"] if part["named"]]


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("slots", "queue"),
        ("steps", "decode"),
        ("prefill", "prefill"),
        ("replies", "output_tokens"),
        ("prompts", "input_tokens"),
        ("cache", "cached_share"),
        ("pauses", "other_stalls"),
    ],
)
def test_the_part_that_was_changed_is_named(tmp_path, change, part, queued):
    result = compare(*write_pair(tmp_path, 4, change, queued), force=change == "cache")
    explanation, means = result.summary["explanation"], result.summary["metrics"]
    assert part in named(explanation) and set(named(explanation)) <= REASONS[change] | {
        "first_token"
    }
    effects = {one["name"]: one["effect_ms"] or 0 for one in explanation["parts"]}
    assert list(effects.values()) == sorted(effects.values(), key=abs, reverse=True)
    assert effects[part] > 0 and means["ttft_mean"]["new"] > means["ttft_mean"]["base"]


def test_the_effects_add_up_to_the_change_in_a_mean_request(tmp_path):
    result = compare(*write_pair(tmp_path, 4, "steps", True), threshold="e2e_mean=5%").summary
    mean = result["metrics"]["e2e_mean"]
    effects = sum(one["effect_ms"] or 0 for one in result["explanation"]["parts"])
    assert effects == pytest.approx(mean["new"] - mean["base"], rel=0.001)


def test_more_slots_are_told_as_a_trade(tmp_path):
    many, few = write_pair(tmp_path, 1, "slots", False)
    explanation = why(few, many)
    assert "batch" in named(explanation) and "requests at once" in explanation["message"]
    assert "No longer found" in explanation["message"] and explanation["gone_findings"]


@pytest.mark.slow
def test_a_live_queue_follows_from_decode_or_from_slots(simulator, tmp_path):
    def measure(name, slots, itl_ms):
        url = simulator("--slots", slots, "--ttft-ms", 30, "--itl-ms", itl_ms).url
        load = ("--input-tokens", 20, "--output-tokens", 12, "--concurrency", 8, "--requests", 32)
        assert cli("run", "--url", url, *load, "--out", tmp_path / name).code == 0
        return tmp_path / name

    base = measure("base", 4, 10)
    slower, fewer = measure("slower", 4, 20), measure("fewer", 2, 10)
    files = {form: tmp_path / form for form in ("json", "markdown", "junit", "html")}
    flags = [word for form, path in files.items() for word in (f"--{form}", path)]
    done = cli("compare", base, slower, fewer, "--force", *flags)
    summary = json.loads(files["json"].read_bytes())
    first, second = (one["explanation"] for one in summary["comparisons"])
    if "in doubt" in first["note"] + second["note"]:
        pytest.skip("this machine was too busy for the client to be trusted")
    assert done.code == 1 and summary["explanation"] == first
    assert named(first)[0] == "decode" and "holds its slot for longer" in first["message"]
    assert named(second)[0] == "queue" and "runs 2 requests at once" in second["message"]
    failure = ElementTree.parse(files["junit"]).find(".//failure").get("message")
    for text in (
        done.out,
        failure,
        *(files[one].read_text("utf-8") for one in ("markdown", "html")),
    ):
        assert "Decode is slower" in text


def one_by_one(folder, outside=2, queue=0, prefill=50, steps=9, stated=True, **others):
    """Requests of ten tokens, whose steps take 30 ms."""
    ttft = outside + queue + prefill
    e2e = ttft + 30 * steps

    def fields(record):
        own = {"sent_s": record.seq * e2e / 1000, "ended_s": (record.seq + 1) * e2e / 1000}
        own |= {"ttft_ms": ttft, "gaps_ms": [30] * steps, "e2e_ms": e2e, "finish_ms": e2e}
        if stated:
            own |= {"server_queue_us": [queue * 1000], "server_prefill_ms": queue + prefill}
        return own | others

    return amend(write_run(folder, concurrency=1), fields)


@pytest.mark.parametrize("part", ["outside", "queue", "prefill"])
def test_the_servers_own_times_tell_the_parts_of_ttft_apart(tmp_path, part):
    explanation = why(one_by_one(tmp_path / "a"), one_by_one(tmp_path / "b", **{part: 90}))
    assert named(explanation) == [part] and "own times" in explanation["note"]


def test_parts_from_different_sources_are_not_compared(tmp_path):
    explanation = why(
        one_by_one(tmp_path / "a", stated=False), one_by_one(tmp_path / "b", queue=40)
    )
    assert named(explanation) == ["first_token"] and "different sources" in explanation["note"]
    assert not {"queue", "prefill", "outside"} & {one["name"] for one in explanation["parts"]}


def test_less_acceptance_is_not_slower_steps(tmp_path):
    def drafting(steps):
        counts = {"draft_steps": steps, "draft_tokens": 3 * steps, "accepted_tokens": 9 - steps}
        return one_by_one(tmp_path / str(steps), steps=steps, **counts)

    assert named(why(drafting(4), drafting(6))) == ["acceptance_length"]
    assert "Only the new side" in why(one_by_one(tmp_path / "plain"), drafting(3))["message"]


def test_a_change_in_the_tail_alone_names_no_part(tmp_path):
    def late(record):
        more = 300 * (record.seq % 50 == 7)
        return {"ttft_ms": record.ttft_ms + more, "ended_s": record.ended_s + more / 1000}

    base, new = (write_run(tmp_path / name, count=1000, concurrency=1) for name in "ab")
    explanation = why(base, amend(new, late), threshold=["20%", "ttft_p99=50%"])
    assert explanation["message"] == "No part of a mean request stands out from the noise."


def test_noise_and_failures_get_no_reason(tmp_path):
    base = write_repeats(tmp_path / "a", 1, 1.2, 0.9)
    explanation = why(base, write_repeats(tmp_path / "b", 1.25, 0.95, 1.1))
    assert explanation["parts"] and not named(explanation) and not explanation["message"]
    failing = {"status": "failed", "error": Failure("http_500", "no")}
    new = amend(write_run(tmp_path / "d"), lambda record: failing if record.seq % 4 else {})
    result = compare(write_run(tmp_path / "c"), new, threshold="output_tokens_per_s=off")
    assert result.verdict == "regressed" and not result.summary["explanation"]["message"]


def test_shorter_replies_explain_a_lower_rate(tmp_path):
    def shorter(record):
        return ended_after(5, "stop")(record) | {"ended_s": record.ended_s}

    base = write_run(tmp_path / "a")
    assert "Replies are shorter" in why(base, amend(write_run(tmp_path / "b"), shorter))["message"]


def test_time_is_not_split_where_it_cannot_be(tmp_path):
    def whole(_):
        return {"ttft_ms": None, "gaps_ms": []}

    unstreamed = [amend(write_run(tmp_path / f"u{n}", n, no_stream=True), whole) for n in (1, 2)]
    held = write_run(tmp_path / "a"), write_run(tmp_path / "b", 2, facts=HELD_BACK)
    foreign = sorted((ROOT / "tests/features/compare/foreign").glob("vllm*.json"))[0]
    for sides, words in ((unstreamed, "stream"), (held, "in doubt"), ((foreign, held[0]), "tool")):
        explanation = why(*sides, force=True)
        assert words in explanation["note"] and words in explanation["message"]
        assert all(one["effect_ms"] is None for one in explanation["parts"])


def test_a_refused_comparison_has_parts_and_no_reason(tmp_path):
    base, new = amend(write_run(tmp_path / "a"), cached(0.8)), write_run(tmp_path / "b", 1.5)
    result = compare(base, amend(new, cached(0)), lang="zh")
    assert result.exit_code == 2 and not result.summary["explanation"]["message"]
    assert "缓存命中比例从 80.0% 变为 0.0%" in why(base, new, force=True, lang="zh")["message"]


@pytest.mark.slow
@pytest.mark.parametrize("change", REASONS)
def test_the_first_reason_is_seldom_wrong(tmp_path, change):
    wrong = []
    for seed in range(100, 120):
        sides = write_pair(tmp_path / str(seed), seed, change, queued=seed % 2)
        reasons = [
            one for one in named(why(*sides, force=change == "cache")) if one != "first_token"
        ]
        wrong += [(seed, one) for one in reasons[:1] if one not in REASONS[change]]
    assert len(wrong) <= 1
