"""The summary's arithmetic, on records whose figures are known."""

import msgspec
import numpy as np
import pytest
from made import made_manifest, made_record

from benchclient.analysis.samples import samples_of
from benchclient.analysis.summary import summarize
from benchclient.errors import BadInput
from benchclient.options.option import build
from benchclient.options.spec import Spec
from benchclient.store.record import Failure, WorkerHealth

FAILED = {"status": "failed", "error": Failure("http_500", "no"), "ttft_ms": None, "e2e_ms": None}


def summary_of(records, manifest=None, **options):
    manifest = manifest or made_manifest(**options)
    return msgspec.to_builtins(summarize(manifest, samples_of(manifest, records)))


def test_percentiles_pool_the_samples_as_numpy_does():
    rng = np.random.default_rng(1)
    gaps = [rng.lognormal(3, 1, rng.integers(1, 9)).tolist() for _ in range(5000)]
    itl = summary_of(made_record(gaps_ms=one) for one in gaps)["metrics"]["itl_ms"]
    pooled = np.concatenate(gaps)
    assert (itl["n"], itl["mean"]) == (len(pooled), pytest.approx(pooled.mean()))
    for percent in (50, 75, 90, 95, 99):
        assert itl[f"p{percent}"] == pytest.approx(np.percentile(pooled, percent), rel=1e-10)


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("jsonl", {"prompts_repeated", "short_replies", "degenerate_replies"}),
        ("generate", {"degenerate_replies"}),
        ("synthetic", {"prompts_repeated", "short_replies"}),
    ],
)
def test_warnings_fit_the_kind_of_workload(kind, codes):
    manifest = made_manifest(concurrency=1)
    manifest.workload.kind, manifest.workload.items = kind, 1
    records = [made_record(degenerate=True, gaps_ms=[5, 5], output_source="server")] * 2
    assert {one["code"] for one in summary_of(records, manifest)["warnings"]} == codes


def test_failures_rank_last():
    records = [made_record(ttft_ms=ms) for ms in range(10, 110, 10)] + [made_record(**FAILED)]
    ranked = summary_of(records)["with_failures"]["ttft_ms"]
    assert (ranked["p50"], ranked["p90"], ranked["p95"], ranked["max"]) == (60, 100, None, None)


def test_throughput_ends_at_the_last_success():
    records = [
        made_record(sent_s=1, ended_s=9, **FAILED),
        made_record(sent_s=2, ended_s=5, output_tokens=100),
    ]
    rates = summary_of(records, devices=5, cost_per_hour=9)["throughput"]
    assert (rates["seconds"], rates["wall_seconds"], rates["output_tokens_per_s"]) == (4, 8, 25)
    assert (rates["output_tokens_per_s_per_device"], rates["cost_per_million_output_tokens"]) == (
        5,
        100,
    )


def test_a_partial_count_is_no_total():
    summary = summary_of([made_record(), made_record(input_tokens=None)])
    assert summary["throughput"]["input_tokens_per_s"] is None


def test_steady_state_leaves_out_the_drain():
    records = [
        made_record(sent_s=n / 10, ended_s=n / 10 + 5, e2e_ms=5000, output_tokens=7)
        for n in range(201)
    ]
    rates = summary_of(records)["throughput"]
    assert rates["requests_per_s"] == pytest.approx(201 / 25)
    assert rates["steady"]["requests_per_s"] == pytest.approx(10)
    assert rates["steady"]["output_tokens_per_s"] == pytest.approx(70)


@pytest.mark.parametrize(("averaged_over", "score"), [("questions", 0.4), ("subjects", 0.625)])
def test_accuracy_is_averaged_the_data_sets_way(averaged_over, score):
    manifest = made_manifest()
    manifest.workload.averaged_over, manifest.workload.categories = averaged_over, {"STEM": ["big"]}
    answers = [("small", "A"), ("big", "A"), ("big", "B"), ("big", "B"), ("big", None)]
    records = [made_record(subject=s, expected="A", answer=a, correct=a == "A") for s, a in answers]
    records.append(made_record(subject="big", expected="A", **FAILED))
    accuracy = summary_of(records, manifest)["accuracy"]
    assert [accuracy[key] for key in ("score", "correct", "total", "unanswered", "failed")] == [
        score,
        2,
        5,
        1,
        1,
    ]
    assert (
        accuracy["by_category"]["STEM"]["score"] == accuracy["by_subject"]["big"]["score"] == 0.25
    )
    if averaged_over == "questions":
        assert accuracy["interval"] == pytest.approx([0.1176, 0.7693], abs=1e-4)


def test_slos_and_goodput():
    records = [made_record(ttft_ms=100, gaps_ms=[10, 10]) for _ in range(7)]
    records += [made_record(ttft_ms=900), made_record(gaps_ms=[10, 80]), made_record(**FAILED)]
    rules = ["ttft_p50<0.5s", "ttft_p99.9<60s", "itl_max<=50", "error_rate<=10%", "accuracy>=70%"]
    summary = summary_of(records, slo=rules)
    assert [(one["value"], one["met"]) for one in summary["slo"]] == [
        *((100, True), (None, False), (80, False), (0.1, True), (None, False))
    ]
    assert summary["goodput"]["share"] == 0.7


@pytest.mark.parametrize(
    ("health", "record", "doubts"),
    [
        ({}, {}, []),
        ({"cpu_share": 0.97}, {}, []),
        ({"cpu_share": 0.97, "turnaround_ms": 80}, {}, ["client_cpu"]),
        ({"cpu_share": 0.85, "turnaround_ms": 30}, {"e2e_ms": 200}, ["client_turnaround"]),
        ({"cpu_share": 0.85, "turnaround_ms": 30}, {"e2e_ms": 2000}, []),
        ({"cpu_share": 0.85, "turnaround_ms": 20}, {"e2e_ms": 200}, []),
        ({"cpu_share": 0.3, "turnaround_ms": 30}, {"e2e_ms": 200}, []),
        ({"turnaround_ms": 300}, {}, ["client_turnaround"]),
        ({"loop_lag_p99_ms": 30}, {}, []),
        ({"loop_lag_p99_ms": 30, "kernel_stamps": 0}, {}, ["client_loop_lag"]),
        ({"starved_share": 0.2}, {}, ["client_starved"]),
        ({}, {"send_lag_ms": 80}, ["client_send_lag"]),
        ({}, {"merged_events": 1}, ["client_merged_reads"]),
    ],
)
def test_what_costs_the_client_its_trust(health, record, doubts):
    manifest = made_manifest()
    sound = WorkerHealth(
        seconds=9,
        cpu_share=0.3,
        loop_lag_p99_ms=1,
        starved_share=0,
        turnaround_ms=1,
        reads=9,
        kernel_stamps=9,
    )
    manifest.health = [sound, msgspec.structs.replace(sound, **health)]
    client = summary_of([made_record(**record) for _ in range(20)], manifest)["client"]
    assert (client["trusted"], client["doubts"]) == (not doubts, doubts)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"concurrency": 0}, "--concurrency takes a whole number, 1 or more, not '0'"),
        ({"concurrency": "100001"}, "limit of 100,000"),
        ({"duration": "soon"}, "90s or 5m"),
        ({"rate": "nan"}, "--rate takes a number above 0"),
        ({"max_error_rate": 5}, "5% or 0.05"),
        ({"extra_body": "[1]"}, "JSON object"),
        ({"header": "A: b\r\nC: d"}, "one line"),
        ({"arrival": "constant"}, "--arrival needs --rate"),
        ({"slo": "ttft<5"}, "NAME_STAT"),
        ({"url": "http://a:99999"}, "--url takes an address"),
        ({"url": "a/v1/completions", "protocol": "tgi"}, "route of openai-completions"),
        ({"concurency": 1}, "Did you mean 'concurrency'"),
    ],
)
def test_bad_options_name_the_flag_and_the_fix(options, words):
    with pytest.raises(BadInput) as raised:
        build(Spec, options)
    assert words in str(raised.value)


def test_a_server_that_wedged_is_judged_over_the_whole_run():
    stuck = made_record(status="cancelled", ended_s=10, e2e_ms=None)
    summary = summary_of([made_record(output_tokens=500), stuck], slo="output_tokens_per_s>=200")
    assert summary["throughput"]["output_tokens_per_s"] == 500
    assert summary["slo"] == [{"rule": "output_tokens_per_s>=200", "value": 50, "met": False}]


@pytest.mark.parametrize(
    ("protocol", "engine", "other_route"),
    [
        ("triton", "triton", None),
        ("triton", "mindie", "openai-completions"),
        ("openai-chat", "vllm", None),
        ("anthropic-messages", "vllm", "openai-chat"),
    ],
)
def test_short_replies_advise_another_route_only_where_ignore_eos_has_no_effect(
    protocol, engine, other_route
):
    manifest = made_manifest(protocol=protocol)
    manifest.server.engine = engine
    warnings = summary_of([made_record(output_tokens=1)], manifest)["warnings"]
    (message,) = (one["message"] for one in warnings if one["code"] == "short_replies")
    assert "--ignore-eos" in message
    assert f"--protocol {other_route} " in message if other_route else "--protocol" not in message
