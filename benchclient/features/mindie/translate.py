"""From MindIE Benchmark's flags to the options of a run. No network is touched here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchclient.base.files import read_text
from benchclient.base.language import phrase, tr
from benchclient.errors import BadInput
from benchclient.options import values as v
from benchclient.options.distributions import checked_lengths
from benchclient.options.option import declared
from benchclient.options.spec import Spec

Options = dict[str, Any]

_PROTOCOLS = {
    "client": "triton",
    "openai": "openai-chat",
    "vllm_client": "openai-completions",  # until the management port shows that this is MindIE
    "tgi_client": "tgi",
}
_TOKEN_PROTOCOLS = {"client": "mindie-native", "vllm_client": "openai-completions"}
_DEFAULT_MANAGEMENT = "https://127.0.0.2:1026"
_DEFAULT_LINKS = 1000
_NO_TIMEOUT = "8760h"  # the longest that a run takes

CERTIFICATES = {
    "CA_CERT": "ca_cert",
    "CERT_FILE": "client_cert",
    "KEY_FILE": "client_key",
    "CRL_FILE": "crl",
}
_SECTIONS: dict[str, dict[str, v.Parser]] = {
    "ServerConfig": {"ENABLE_MANAGEMENT": v.switch, "MAX_LINK_NUM": v.whole(1)},
    "OutputConfig": {"INSTANCE_PATH": v.text},
    "CertConfig": dict.fromkeys(CERTIFICATES, v.text),
}

_SAMPLING_KEYS = {
    "max_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "repetition_penalty": "repetition_penalty",
    "seed": "sampling_seed",
    "ignore_eos": "ignore_eos",
}
_SHAPING = ("temperature", "top_p", "top_k")

_EXPECTED_DISTRIBUTION = phrase(
    'a Method of "uniform", "gaussian" (with Mean and Var) or "zipf" (with Alpha), and Params '
    "that also hold MinValue and MaxValue"
)


@dataclass(frozen=True)
class Translation:
    options: Options  # all but the tokenizer, and the rate, of which there may be several
    save_path: Path
    notes: list[str]


def translate(old: SimpleNamespace) -> Translation:
    _refuse_conflicts(old)
    notes: list[str] = []
    config = read_config(Path(v.path(old.ConfigPath)), notes) if old.ConfigPath else {}
    options = (
        _server(old, config, notes) | _load(old, config, notes) | _sampling_options(old, notes)
    )
    if _is_synthetic(old):
        lengths = synthetic_options(old.SyntheticConfigPath, notes)
        counts = filter(None, (old.RequestCount, lengths.get("requests")))
        options |= lengths | {"requests": min(counts, default=None), "max_tokens": None}
    else:
        options |= _prompts(old)
    notes += _without_effect(old)
    save_path = old.SavePath or config.get("INSTANCE_PATH", "instance")
    return Translation(options, Path(v.path(save_path)), notes)


def _is_synthetic(old: SimpleNamespace) -> bool:
    return bool(old.DatasetType[0] == "synthetic" and old.Tokenizer)


def _refuse_conflicts(old: SimpleNamespace) -> None:
    if old.DatasetPath is None and not _is_synthetic(old):
        raise BadInput(tr("Give the data set's folder or file as --DatasetPath."))
    if old.TaskKind == "stream_token" and (old.Tokenizer or old.TestType != "client"):
        raise BadInput(tr("--TaskKind stream_token needs --TestType client and --Tokenizer False."))
    if not old.Tokenizer and old.TestAccuracy:
        raise BadInput(tr("--TestAccuracy needs --Tokenizer True: token ids come with no answers."))
    if not old.Tokenizer and old.TestType not in _TOKEN_PROTOCOLS:
        raise BadInput(
            tr(
                "--TestType {kind} cannot send the token ids of --Tokenizer False. Use client or "
                "vllm_client.",
                kind=old.TestType,
            )
        )
    if old.LoraDataMappingFile and old.TestType == "client":
        raise BadInput(
            tr(
                "--TestType client cannot name the adapters of --LoraDataMappingFile. Use openai, "
                "vllm_client or tgi_client."
            )
        )


def _server(old: SimpleNamespace, config: Options, notes: list[str]) -> Options:
    by_default = _DEFAULT_MANAGEMENT if config.get("ENABLE_MANAGEMENT") else None
    management = old.ManagementHttp or by_default
    options = {
        "url": old.Http,
        "management_url": management,
        "model": old.ModelName,
        "protocol": (_PROTOCOLS if old.Tokenizer else _TOKEN_PROTOCOLS)[old.TestType],
    }
    certificates = {name: config[key] for key, name in CERTIFICATES.items() if key in config}
    if any(str(url).startswith("https:") for url in (old.Http, management)):
        return options | certificates
    if certificates:
        notes.append(
            tr("The certificates of --ConfigPath have no effect without an https address.")
        )
    return options


def _prompts(old: SimpleNamespace) -> Options:
    kind, shots = old.DatasetType if old.Tokenizer else ("token-ids", None)
    return {
        "dataset": v.path(old.DatasetPath),
        "dataset_type": kind,
        "shots": shots,
        "prompt_style": "mindie-accuracy" if old.TestAccuracy else "mindie",
        "scoring": "mindie" if old.TestAccuracy else "none",
        "no_shuffle": True,  # --RequestCount took the first items
        "adapters": old.LoraDataMappingFile or None,
    }


def _load(old: SimpleNamespace, config: Options, notes: list[str]) -> Options:
    concurrency = old.Concurrency
    cap = config.get("MAX_LINK_NUM", _DEFAULT_LINKS) * old.WorkersNum
    if concurrency > cap and "MAX_LINK_NUM" in config:
        concurrency = cap
        notes.append(tr("MAX_LINK_NUM in --ConfigPath lowers --Concurrency to {cap:,}.", cap=cap))
    elif concurrency > cap:
        notes.append(
            tr(
                "--Concurrency {concurrency} is applied in full. With its default MAX_LINK_NUM, "
                "MindIE Benchmark kept at most {cap:,} requests in flight.",
                concurrency=concurrency,
                cap=cap,
            )
        )
    options = {
        "requests": old.RequestCount,
        "concurrency": concurrency,
        "workers": old.WorkersNum,
        "warmup": old.WarmupSize,
        "idle_timeout": old.RequestTimeOut or _NO_TIMEOUT,
    }
    pacing = {"arrival": old.Distribution, "burst": old.RequestNum}
    return options | pacing if old.RequestRate else options


def _without_effect(old: SimpleNamespace) -> Iterator[str]:
    reasons = {
        "ModelVersion": old.ModelVersion and tr("MindIE has no route for versions"),
        "MaxInputLen": old.MaxInputLen and tr("it cut prompts only under --TestType engine"),
        "TrustRemoteCode": old.TrustRemoteCode
        and tr("only tokenizer.json is read, and no code run"),
        "SyntheticConfigPath": not _is_synthetic(old) and tr("it is for --DatasetType synthetic"),
        **dict.fromkeys(
            ("DatasetPath", "MaxOutputLen", "TestAccuracy", "LoraDataMappingFile"),
            _is_synthetic(old) and tr("--SyntheticConfigPath alone shapes synthetic requests"),
        ),
        "Distribution": not old.RequestRate and tr("it needs --RequestRate"),
        "RequestNum": not old.RequestRate and tr("it needs --RequestRate"),
        "DatasetType": not old.Tokenizer and tr("with --Tokenizer False the prompts are token ids"),
        "SaveHumanEvalOutputFile": (old.DatasetType[0] != "humaneval" or not old.Tokenizer)
        and tr("it is for --DatasetType humaneval"),
    }
    for name, reason in reasons.items():
        if reason and name in old.given:
            yield tr("--{name} has no effect: {reason}.", name=name, reason=reason)


def read_config(path: Path, notes: list[str]) -> dict[str, Any]:
    """The settings that the file holds, by key and without their sections."""
    try:
        sections = v.json_object(read_text(path, notes))
    except ValueError as expected:
        raise BadInput(
            tr("--ConfigPath {path} must hold {expected}.", path=path, expected=expected)
        ) from None
    settings, unused = {}, []
    for section, table in sections.items():
        if section not in _SECTIONS:
            unused.append(section)
            continue
        if not isinstance(table, dict):
            raise BadInput(
                tr(
                    "--ConfigPath {path}: {section} must be a JSON object.",
                    path=path,
                    section=section,
                )
            )
        for key, value in table.items():
            if key not in _SECTIONS[section]:
                unused.append(key)
            elif value not in (None, ""):
                try:
                    settings[key] = _SECTIONS[section][key](value)
                except ValueError as expected:
                    raise BadInput(
                        tr(
                            "--ConfigPath {path}: {key} takes {expected}.",
                            path=path,
                            key=key,
                            expected=expected,
                        )
                    ) from None
    if unused:
        notes.append(
            tr("These parts of --ConfigPath have no effect: {parts}.", parts=", ".join(unused))
        )
    return settings


def _sampling_options(old: SimpleNamespace, notes: list[str]) -> dict[str, Any]:
    rest = dict(old.SamplingParams)
    options: dict[str, Any] = {"max_tokens": old.MaxOutputLen}
    if old.TestType == "vllm_client":
        options["temperature"] = 0
    for key, name in _SAMPLING_KEYS.items():
        if (value := _take(rest, key, declared(Spec)[name].parse)) is not None:
            options[name] = value

    stream = _take(rest, "stream", v.switch)
    options["no_stream"] = old.TaskKind == "text" and not stream
    if stream is False and old.TaskKind != "text":
        notes.append(tr('"stream": false in --SamplingParams has no effect. Use --TaskKind text.'))

    asked = _take(rest, "do_sample", v.switch)
    samples = old.DoSampling if asked is None else asked
    if old.TestType in ("openai", "vllm_client"):
        if asked is not None or "DoSampling" in old.given:
            notes.append(
                tr(
                    "--DoSampling and do_sample have no effect with --TestType {kind}, where the "
                    "temperature in --SamplingParams decides.",
                    kind=old.TestType,
                )
            )
        return options | {"extra_body": rest or None}

    shaping = [name for name in _SHAPING if name in options]
    if samples and not shaping:  # any of those turns sampling on by itself
        rest["do_sample"] = True
    elif shaping and not samples:
        keys = ", ".join(shaping)
        notes.append(
            tr(
                "Without --DoSampling True, these --SamplingParams have no effect: {keys}.",
                keys=keys,
            )
        )
        options |= dict.fromkeys(shaping)
    return options | {"extra_body": {"parameters": rest} if rest else None}


def _take(parameters: dict[str, Any], key: str, parse: v.Parser) -> Any:
    value = parameters.pop(key, None)
    try:
        return None if value is None else parse(value)
    except ValueError as expected:
        raise BadInput(
            tr("--SamplingParams: {key} takes {expected}.", key=key, expected=expected)
        ) from None


def synthetic_options(config: str | None, notes: list[str]) -> dict[str, Any]:
    if not config:
        raise BadInput(tr("--DatasetType synthetic needs its lengths as --SyntheticConfigPath."))
    path = Path(v.path(config))
    if path.suffix.lower() == ".csv":
        return {"dataset": str(path), "dataset_type": "lengths"}
    try:
        table = v.json_object(read_text(path, notes))
        requests = v.whole(1)(table.get("RequestCount"))
    except ValueError:
        expected = tr("a JSON object with Input, Output and a RequestCount of 1 or more")
        raise BadInput(
            tr("--SyntheticConfigPath {path} must hold {expected}.", path=path, expected=expected)
        ) from None
    options = {"dataset": "synthetic", "requests": requests}
    for key in ("Input", "Output"):
        try:
            options[f"{key.lower()}_tokens"] = checked_lengths(_distribution(table[key]))
        except (KeyError, TypeError, ValueError):
            raise BadInput(
                tr(
                    "--SyntheticConfigPath {path}: {key} needs {expected}.",
                    path=path,
                    key=key,
                    expected=_EXPECTED_DISTRIBUTION,
                )
            ) from None
    return options


def _distribution(side: dict[str, Any]) -> str:
    method, given = side["Method"], side["Params"]
    bounds = f"{given['MinValue']}:{given['MaxValue']}"
    if method == "gaussian":
        return f"normal:{given['Mean']}:{math.sqrt(given['Var']):g}:{bounds}"
    return f"zipf:{given['Alpha']}:{bounds}" if method == "zipf" else f"{method}:{bounds}"
