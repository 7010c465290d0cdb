"""What a sweep says limits the server."""

import json

import openpyxl
import pytest
from support import cli

LOAD = ("--input-tokens", 20, "--output-tokens", 10, "--requests", 24)


def limits(folder):
    return json.loads((folder / "sweep.json").read_bytes())["limits"]


def about(folder):
    sheet = openpyxl.load_workbook(folder / "acceptance.xlsx")["About"]
    return " ".join(row[0] for row in sheet.iter_rows(values_only=True))


@pytest.mark.alone
@pytest.mark.slow
def test_the_knee_of_a_server_with_few_slots(simulator, tmp_path):
    url, out = simulator("--slots", 4, "--ttft-ms", 30, "--itl-ms", 10).url, tmp_path / "sweep"
    done = cli("sweep", "--url", url, *LOAD, "--concurrency", "2,4,8,12", "--out", out)
    (limit,) = limits(out)
    assert (limit["at"], limit["concurrency"]) == ("knee", 4)
    assert (limit["finding"]["code"], limit["finding"]["evidence"]["slots"]) == ("queueing", 4)
    for text in (done.out, about(out), (out / "report.html").read_text("utf-8")):
        assert "At concurrency 8, one cause took" in " ".join(text.split())
        assert "The knee of the loads tried is concurrency 4." in " ".join(text.split())

    stored = json.loads((out / "sweep.json").read_bytes())  # as an earlier release wrote it
    del stored["limits"]
    for step in stored["steps"]:
        del step["findings"]
    (out / "sweep.json").write_text(json.dumps(stored), "utf-8")
    assert "以下原因占请求耗时" in "".join(cli("report", out, "--lang", "zh").out.split())
    assert limits(out)[0]["finding"]["code"] == "queueing"
    assert cli("report", out).code == 0 and limits(out) == [limit]

    for step in stored["steps"]:
        (out / step["folder"] / "records.jsonl").unlink()
    (out / "sweep.json").write_text(json.dumps(stored), "utf-8")
    said = " ".join(cli("report", out).out.split())
    assert "No cause was found for the knee." in said and "in decode" not in said


@pytest.mark.slow
def test_a_search_names_only_a_cause_that_fits_the_missed_slo(simulator, tmp_path):
    url, out = simulator("--slots", 1, "--ttft-ms", 50, "--itl-ms", 20).url, tmp_path / "sweep"
    search = ("--search", "concurrency", "--max-load", 2, "--slo", "ttft_p50<150ms")
    done = cli("sweep", "--url", url, *LOAD[:4], "--requests", 6, *search, "--out", out)
    (limit,) = limits(out)
    assert (limit["at"], limit["concurrency"]) == ("first_failure", 2)
    assert limit["finding"]["code"] == "queueing" and "first load that failed" in " ".join(
        done.out.split()
    )

    stored = out / "sweep.json"
    stored.write_text(stored.read_text("utf-8").replace("ttft_p50<", "tpot_p50<"), "utf-8")
    assert "No cause of slowness was found for the first load" in cli("report", out).out
    assert limits(out)[0]["finding"] is None
