"""The validated description of a run."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from benchclient.base import limits
from benchclient.base.language import tr
from benchclient.errors import BadInput
from benchclient.options import values as v
from benchclient.options.address import (
    Address,
    EngineAddress,
    Scheduler,
    checked_engine,
    parse_address,
    parse_device_ids,
    parse_replicas,
    parse_roles,
    parse_scheduler,
)
from benchclient.options.classes import check_classes, gather_rules, parse_classes
from benchclient.options.distributions import (
    WHICH_TURNS,
    Distribution,
    checked_lengths,
    checked_prompt_lengths,
    checked_times,
    checked_turns,
    parse_turns,
)
from benchclient.options.lang import LANG
from benchclient.options.masking import secrets_of, without_secrets
from benchclient.options.option import Group, Use, declared, flag
from benchclient.options.slo import check_rules, parse_rules
from benchclient.options.values import checked_pattern, checked_schema
from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Guide

DEFAULT_CONCURRENCY = 16
DEFAULT_MAX_TOKENS = 512
DEFAULT_IMAGE_SIZE = "1280x720"
_READY_TIMEOUT, _ENGINE_READY_TIMEOUT = 120.0, 1800.0

_PROMPTS = Use.PROMPTS | Use.SAME_FOR_SERVERS
_LOAD = Use.DEMO | Use.SAME_FOR_SERVERS
_ANSWER = Use.GENERATE | Use.TEXT_ONLY | Use.SHAPES_ANSWER

server, access = Group("Server", Use.GENERATE), Group("Access", Use.GENERATE)
certificate = Group("Access", Use.GENERATE | Use.FILE)
prompts = Group("Prompts", _PROMPTS)
files = Group("Prompts", _PROMPTS | Use.SETS_PROMPTS | Use.FOR_FILES)
synthetic = Group("Prompts", _PROMPTS | Use.SETS_PROMPTS | Use.FOR_SYNTHETIC)
mix = Group("Mix", _PROMPTS)
load, pacing = Group("Load", _LOAD), Group("Load", _LOAD | Use.SETS_LOAD)
generation = Group("Generation", Use.GENERATE)
reply = Group("Generation", _ANSWER | Use.SETS_LOAD)
sampling = Group("Generation", _ANSWER | Use.SAMPLING)
timeout = Group("Patience", Use.GENERATE)
report = Group("Result", Use.DEMO | Use.REPORT_ONLY)
hardware = Group("Result", Use.DEMO | Use.GENERATE | Use.PER_SERVER)


@dataclass(frozen=True)
class Spec:
    # fmt: off
    url: tuple[Address, ...] = server(
        "URL", parse_replicas, "The server, with or without /v1, a path prefix or the "
        "whole route. Several are replicas, which take the requests in turn.", (),
        uses=Use.ADDRESS | Use.MASKED | Use.MOST_USED, repeatable=True, replaces="serve")
    serve: str | None = server(
        "ENGINE", checked_engine, "In place of --url, start a local engine and stop it afterwards: "
        "'vllm:MODEL ARGS', 'llama.cpp:FILE ARGS', or any command with {port}.",
        uses=Use.MASKED, replaces="url")
    management_url: tuple[Address, ...] = server(
        "URL", parse_replicas, "Where to ask for readiness, if not at --url, in the same "
        "order. MindIE: port 1026.", (),
        uses=Use.ADDRESS | Use.MASKED | Use.PER_SERVER, repeatable=True)
    metrics_url: dict[str, Address] = server(
        "[ROLE=]URL", parse_roles, "Prometheus metrics to sample: a server's, such as prefill=URL, "
        "or npu-exporter's or dcgm-exporter's. By default the server's own /metrics.", {},
        uses=Use.ADDRESS | Use.MASKED, repeatable=True)
    device_ids: tuple[str, ...] = Group("Server")(
        "IDS", parse_device_ids, "Of an exporter's devices, those that the server uses: 0-3,6. By "
        "default all.", (), uses=Use.REPORT_ONLY, needs="metrics_url", repeatable=True)
    no_metrics: bool = server.switch(
        "Do not look for the server's /metrics.", Use.REPORT_ONLY | Use.FREE_ON_RESUME)
    model: str | None = server(
        "NAME", v.text, "The model. By default the server is asked.",
        uses=Use.PER_SERVER | Use.MOST_USED)
    served_model: str | None = server(
        "NAME", v.text, "The model that replies should name, where --model is an alias for it.",
        uses=Use.PER_SERVER | Use.FREE_ON_RESUME)
    protocol: str | None = server(
        "NAME", v.one_of(*PROTOCOLS), f"{', '.join(PROTOCOLS)}. By default the route in --url, "
        "else openai-chat.", uses=Use.PER_SERVER | Use.PROMPTS)
    no_stream: bool = server.switch(
        "Ask for whole replies. There is then no first-token time.", Use.SETS_LOAD)

    api_key: str | None = access(
        "KEY", v.header_value, "Sent as a bearer token.", uses=Use.PER_SERVER | Use.MOST_USED,
        secret=True, variable="BENCHCLIENT_API_KEY")
    header: dict[str, str] = access(
        "'NAME: VALUE'", v.headers, "A further header. Its value is kept secret.", {},
        uses=Use.MERGED, repeatable=True, secret=True)
    session_header: str | None = Group("Access")(
        "NAME", v.header_name, "A header that carries an id of each session or conversation, for a "
        "gateway to route by: X-Session-ID.", uses=Use.PER_SERVER)
    ca_cert: str | None = certificate(
        "FILE", v.path, "The authority of the server's certificate.", uses=Use.PER_SERVER)
    crl: str | None = certificate("FILE", v.path, "That authority's list of revoked certificates.")
    client_cert: str | None = certificate(
        "FILE", v.path, "The client's certificate, for mutual TLS.", uses=Use.PER_SERVER)
    client_key: str | None = certificate(
        "FILE", v.path, "Its key.", uses=Use.PER_SERVER, needs="client_cert")
    key_password: str | None = access(
        "TEXT", v.text, "That key's password. Asked for on a terminal.", secret=True,
        variable="BENCHCLIENT_KEY_PASSWORD")
    management_ca_cert: str | None = certificate(
        "FILE", v.path, "As --ca-cert, for the management and metrics ports.")
    management_client_cert: str | None = certificate("FILE", v.path, "As --client-cert, for those.")
    management_client_key: str | None = certificate(
        "FILE", v.path, "As --client-key, for those.", needs="management_client_cert")
    management_key_password: str | None = access(
        "TEXT", v.text, "As --key-password, for those.", secret=True,
        variable="BENCHCLIENT_MANAGEMENT_KEY_PASSWORD")
    tls_server_name: str | None = access(
        "NAME", v.text, "The name in the server's certificate, if not the host in --url.")
    insecure: bool = access.switch("Do not check the server's certificate.")
    proxy: Address | None = access(
        "URL", parse_address, "An HTTP proxy. Proxy variables are not read.", uses=Use.ADDRESS)

    dataset: str | None = prompts(
        "PATH", v.dataset, "A folder, file or archive, a fetched name, `sample`, `synthetic`, "
        "`agent`, `needle` or `needle-zh`.",
        uses=Use.FILE | Use.FINDS_DATASET | Use.MOST_USED)
    dataset_type: str | None = files(
        "TYPE", v.text, "Such as cmmlu, mmlu, jsonl or sharegpt. By default it is detected.",
        uses=Use.FINDS_DATASET)
    subjects: tuple[str, ...] = files(
        "A,B", v.names, "Only these subjects of an exam.", (),
        uses=Use.FOR_SOME_FILES, repeatable=True)
    shots: int | None = files(
        "N", v.whole(0), "Worked examples before each question. Exams: 5.", uses=Use.FOR_SOME_FILES)
    template: str | None = files(
        "TEXT", v.text, "The question's format, with {question} and so on, or @FILE.",
        uses=Use.FOR_SOME_FILES)
    column: str | None = files(
        "NAME", v.text, "The column of a table that holds the prompts.",
        uses=Use.FOR_SOME_FILES | Use.FINDS_DATASET | Use.GENERATE)
    sheet: str | None = files(
        "NAME", v.text, "The sheet of a workbook.", uses=Use.FINDS_DATASET | Use.GENERATE)
    rows: str | None = files(
        "RANGE", v.text, "Only these rows, counted from 1: 1-10,20-.", uses=Use.GENERATE)
    turns: int | str = files(
        "WHICH", checked_turns, "Of a conversation: all in turn, the first, or the last with its "
        "recorded history. For synthetic chats, how many: a number or a distribution.", "all",
        offers=WHICH_TURNS)
    think_time: float | str = prompts(
        "TIME", checked_times, "A user's pause after each reply: a time, or a distribution such "
        "as exponential:5s. --concurrency is then the number of users.", 0.0,
        uses=Use.FOR_SOME_FILES | Use.SETS_LOAD | Use.TEXT_ONLY)
    input_tokens: int | str | None = synthetic(
        "N", checked_prompt_lengths, "The length of synthetic prompts (1024; for embeddings and "
        "rerank 128): a number, uniform:MIN:MAX, normal:MEAN:STD, lognormal:MEDIAN:SIGMA, "
        "exponential:MEAN or zipf:ALPHA:MIN:MAX. For needles also a list: 4k,32k.",
        uses=Use.MOST_USED)
    output_tokens: int | str | None = prompts(
        "N", checked_lengths, "The length of replies, likewise. Implies --ignore-eos.",
        uses=Use.SETS_LOAD | Use.TEXT_ONLY | Use.MOST_USED)
    tool_tokens: int | str | None = synthetic(
        "N", checked_lengths, "For --dataset agent, the length of each tool result (512), "
        "likewise. --turns is then its steps, and --think-time the tool's delay.")
    max_context: int | None = prompts(
        "N", v.whole(1), "End an agent's session before a call that needs more tokens than this. "
        "By default the server's context.", uses=Use.SETS_LOAD | Use.FOR_SOME_FILES)
    batch: int | None = prompts(
        "N", v.whole(1, 10_000), "The inputs in a request for embeddings, or the documents in a "
        "rerank. By default 1, or all of a row's own.", uses=Use.SETS_LOAD)
    images: int | None = prompts(
        "N", v.whole(1, 1000), "Add this many images to each prompt, new in every request. Their "
        "tokens come on top of --input-tokens.", uses=Use.SETS_LOAD | Use.TEXT_ONLY)
    image_size: str | None = prompts(
        "WxH", v.checked_image_size, f"Their size in pixels: {DEFAULT_IMAGE_SIZE}.",
        uses=Use.SETS_LOAD | Use.TEXT_ONLY, needs="images")
    text: str | None = prompts(
        "PATH", v.dataset, "Cut synthetic prompts and a trace's from this text file, folder or "
        "data set, in place of random words.", uses=Use.SETS_PROMPTS | Use.FILE)
    prefix_tokens: int = synthetic("N", v.whole(0), "How much of a synthetic prompt is shared.", 0)
    prefix_groups: int = synthetic("N", v.whole(1), "How many different shared prefixes.", 1)
    cache: str | None = prompts(
        "MODE", v.one_of("natural", "cold", "warm"), "cold makes every prompt unique from its "
        "start; warm sends the shared parts first. By default natural, or cold for synthetic.",
        uses=Use.SETS_LOAD)
    prompt_style: str = prompts(
        "STYLE", v.one_of("official", "mindie", "mindie-accuracy"),
        "official, or MindIE Benchmark's: mindie, mindie-accuracy.", "official",
        uses=Use.SETS_PROMPTS)
    scoring: str = prompts(
        "RULE", v.one_of("careful", "mindie", "none"),
        "How answers are read: careful, mindie (the first character) or none.", "careful")
    seed: int = prompts(
        "N", v.whole(0), "Seeds the order of prompts and the arrival times.", 0,
        uses=Use.SETS_PROMPTS)
    no_shuffle: bool = prompts.switch("Send the prompts in file order.", Use.SETS_PROMPTS)
    tokenizer: str | None = Group("Prompts")(
        "PATH", v.path_or_name, "A folder, a tokenizer.json or a hub name, for the counts that the "
        "server does not give.", uses=Use.PROMPTS | Use.GENERATE | Use.PER_SERVER | Use.FILE)
    adapters: str | None = prompts(
        "FILE", v.path, 'JSON lines such as {"0": "name"}: a prompt\'s index and its LoRA adapter.',
        uses=Use.FILE)

    classes: dict[str, dict[str, Any]] = mix(
        "JSON", parse_classes, "Classes of traffic that run at once, each with a weight and its "
        "own prompts, lengths and SLOs. In a config: [classes.NAME].", {},
        uses=Use.SETS_LOAD | Use.JSON | Use.MASKED)
    class_column: str | None = mix(
        "NAME", v.text, "The column that names each row's class. An SLO for one class is written "
        "'chat/ttft_p99<500ms'.", uses=Use.SETS_LOAD)

    requests: int | str | None = load(
        "N", v.request_count, "How many; 5x is five times the concurrency. By default the data "
        "set once.", uses=Use.PROMPTS | Use.MOST_USED, replaces="duration")
    duration: float | None = load(
        "TIME", v.positive_seconds, "Stop sending after this: 90s, 5m.", uses=Use.MOST_USED,
        replaces="requests")
    grace: float = load("TIME", v.seconds, "After --duration, the wait for open requests.", 60.0)
    concurrency: int | None = pacing(
        "N", v.whole(1, limits.CONCURRENCY),
        f"Requests in flight: {DEFAULT_CONCURRENCY}, or with --rate no cap.",
        uses=Use.PROMPTS | Use.GENERATE | Use.MOST_USED)
    rate: float | None = pacing(
        "N", v.above_zero, "Requests a second, whatever the server does.", uses=Use.MOST_USED)
    arrival: str = pacing(
        "KIND", v.arrival, "Gaps between arrivals: poisson, constant, gamma:K or uniform.",
        "poisson", needs="rate", offers=("poisson", "constant", "uniform"))
    burst: int = pacing(
        "N", v.whole(1, limits.CONCURRENCY), "Requests in each arrival.", 1, needs="rate")
    time_scale: float = Group("Load")(
        "X", v.above_zero, "10 replays a trace ten times as fast.", 1.0,
        uses=_PROMPTS | Use.SETS_LOAD | Use.FOR_SOME_FILES)
    max_pause: float | None = Group("Load")(
        "TIME", v.seconds, "The longest pause in an agent's session, after --time-scale.",
        uses=_PROMPTS | Use.SETS_LOAD | Use.FOR_SOME_FILES)
    ramp_up: float = pacing("TIME", v.seconds, "Raise the load from zero over this time.", 0.0)
    cancel: float = Group("Load")(
        "SHARE", v.share, "Drop this share of the requests in mid-reply, as users do, and check "
        "that the server is idle afterwards.", 0.0,
        uses=Use.SAME_FOR_SERVERS | Use.SETS_LOAD | Use.TEXT_ONLY)
    warmup: int | None = load(
        "N", v.whole(0), "Unmeasured requests first. By default one a connection, at least 10.")
    workers: int | None = load(
        "N", v.workers, "Worker processes on each machine. By default chosen from the load and the "
        "cores.", uses=Use.GENERATE)
    cluster: Scheduler | None = Group("Load")(
        "ADDRESS", parse_scheduler, "Send from the workers of this Dask scheduler, and "
        "not from this machine.", uses=Use.GENERATE | Use.SAME_FOR_SERVERS | Use.FREE_ON_RESUME)

    max_tokens: int | None = reply(
        "N", v.whole(1, 2**31 - 1),
        f"The longest reply: {DEFAULT_MAX_TOKENS}, unless lengths are given.", uses=Use.PROMPTS)
    max_tokens_key: str | None = generation(
        "KEY", v.text, "The body's key for that, such as max_completion_tokens.",
        uses=Use.TEXT_ONLY)
    ignore_eos: bool = reply.switch("Make every reply --max-tokens long.")
    temperature: float | None = sampling(
        "X", v.zero_or_more, "0 is greedy. Sampling flags are sent only when given.")
    top_p: float | None = sampling(
        "X", v.fraction, "Sample from the likeliest X of the probability.")
    top_k: int | None = sampling("N", v.whole(-1), "Sample from the N likeliest tokens.")
    repetition_penalty: float | None = sampling("X", v.above_zero, "Above 1 discourages repeats.")
    sampling_seed: int | None = sampling("N", v.whole(0), "The server's random seed.")
    json_schema: dict[str, Any] | None = reply(
        "FILE", checked_schema, "Ask for JSON that fits this schema, and check every reply.",
        uses=Use.FILE | Use.JSON)
    json_object: bool = reply.switch("Ask for any JSON object, likewise.")
    regex: str | None = reply("PATTERN", checked_pattern, "Ask for a match of this, likewise.")
    choice: tuple[str, ...] = reply(
        "A,B", v.choices, "Ask for one of these, likewise.", (), repeatable=True)
    logprobs: int | None = Group("Generation")(
        "N", v.whole(1, 20), "Keep the N likeliest tokens at each place, so that `compare "
        "--answers` can tell a near tie from a real difference.",
        uses=Use.SETS_LOAD | Use.TEXT_ONLY)
    extra_body: dict[str, Any] = generation(
        "JSON", v.json_object, "Laid over each request's body. null removes a key.", {},
        uses=Use.SHAPES_ANSWER | Use.JSON | Use.MASKED)

    ready_timeout: float = timeout(
        "TIME", v.seconds, "The wait for readiness. With --serve, 30m.", _READY_TIMEOUT,
        uses=Use.FREE_ON_RESUME)
    idle_timeout: float = timeout(
        "TIME", v.positive_seconds, "Fail a request that generates nothing for this long.", 600.0)
    request_timeout: float | None = timeout(
        "TIME", v.positive_seconds, "Fail a request that takes longer than this in all.")
    keep_going: bool = Group("Patience").switch(
        "Ride through outages: wait until the server is ready again, and go on.")

    out: str | None = report(
        "FOLDER", v.text, "The run folder. By default results/TIME-LABEL.",
        uses=Use.GENERATE | Use.FOLDER | Use.FREE_ON_RESUME | Use.MOST_USED)
    label: str | None = report(
        "TEXT", v.text, "A name for the run.", uses=Use.GENERATE | Use.PER_SERVER)
    meta: dict[str, str] = report(
        "KEY=VALUE", v.pairs, "A fact to keep, such as driver=24.1.", {},
        uses=Use.GENERATE | Use.MERGED, repeatable=True)
    no_text: bool = report.switch("Keep the replies' text out of the records.")
    lang: str = report(
        LANG.metavar, LANG.parse, LANG.help, LANG.default, variable=LANG.variable,
        uses=Use.GENERATE | Use.FREE_ON_RESUME)
    devices: int | None = hardware("N", v.whole(1), "The server's accelerators, for tokens/s each.")
    cost_per_hour: float | None = hardware(
        "X", v.above_zero, "What the whole server costs, for the cost per million tokens.")
    slo: tuple[str, ...] = report(
        "RULE", parse_rules, "Exit 1 unless it holds: 'ttft_p99<500ms', 'accuracy>=70%'.", (),
        uses=Use.MOST_USED, repeatable=True)
    max_error_rate: float = report(
        "SHARE", v.share, "Exit 1 when more than this share of the requests fail.", 0.05)
    # fmt: on

    def __post_init__(self) -> None:
        if self.serve and self.url and not isinstance(self.url[0], EngineAddress):
            raise BadInput(tr("Give --url for a running server or --serve to start one, not both."))
        if self.serve and (self.proxy or self.cluster):
            other = "--proxy" if self.proxy else "--cluster"
            raise BadInput(
                tr(
                    "--serve starts an engine on this machine, which {flag} cannot reach.",
                    flag=other,
                )
            )
        shown = list(map(str, self.url))
        if twice := next((url for url in shown if shown.count(url) > 1), None):
            raise BadInput(
                tr("--url {url} is given twice. Each replica has its own address.", url=twice)
            )
        if len(self.management_url) > max(len(self.url), 1):
            raise BadInput(tr("Give at most one --management-url for each --url."))
        if len(self.url) > 1 and len({one.wire for one in self.replicas}) > 1:
            raise BadInput(tr("Each --url must speak the same protocol. To compare, use `versus`."))
        if self.serve and self.ready_timeout is _READY_TIMEOUT:  # a given 120 is another object
            object.__setattr__(self, "ready_timeout", _ENGINE_READY_TIMEOUT)
        for name, option in declared(Spec).items():
            needed = option.needs
            if needed and getattr(self, name) != option.default and not getattr(self, needed):
                raise BadInput(tr("{flag} needs {other}.", flag=flag(name), other=flag(needed)))
        if self.rate and not self.concurrency and isinstance(self.requests, str):
            raise BadInput(tr("--requests {requests} needs --concurrency.", requests=self.requests))
        if self.duration is not None and self.ramp_up >= self.duration:
            raise BadInput(tr("--ramp-up must be shorter than --duration, which includes it."))
        if len(self._guides) > 1:
            raise BadInput(
                tr("Give only one of --json-schema, --json-object, --regex and --choice.")
            )
        if (self.images or 0) * math.prod(self.image_sides) > limits.PROMPT_PIXELS:
            raise BadInput(
                tr(
                    "A request's images would pass {most:,} pixels. Lower --images or "
                    "--image-size.",
                    most=limits.PROMPT_PIXELS,
                )
            )
        if self.session_header and self.session_header.lower() in map(str.lower, self.header):
            raise BadInput(tr("--session-header and --header both set this header. Drop one."))
        if self.prefix_groups > 1 and not self.prefix_tokens:
            raise BadInput(tr("--prefix-groups needs --prefix-tokens."))
        if self.proxy and self.proxy.scheme != "http":
            raise BadInput(
                tr("--proxy takes an http:// address. It can carry HTTPS to the server.")
            )
        if not self.generates and (unfit := self.given(Use.TEXT_ONLY)):
            raise BadInput(
                tr(
                    "{flag} applies only to text generation, not {protocol}.",
                    flag=flag(min(unfit)),
                    protocol=self.wire,
                )
            )
        if not self.generates and self.chat_turns:
            raise BadInput(
                tr(
                    "--turns {turns} applies only to chats, not {protocol}.",
                    turns=self.turns,
                    protocol=self.wire,
                )
            )
        if self.batch and self.generates:
            raise BadInput(tr("--batch applies only to --protocol openai-embeddings and rerank."))
        if self.kind == "rerank" and self.cache == "warm":
            raise BadInput(tr("--cache warm cannot apply to rerank, where the query comes first."))
        slo, classes = gather_rules(self.slo, self.classes)
        object.__setattr__(self, "slo", slo)
        object.__setattr__(self, "classes", classes)
        check_rules(self.slo, self.kind)
        check_classes(self)
        if self.url and self.protocol and self._routed and self.protocol not in self._routed:
            raise BadInput(
                tr(
                    "--url ends in a route of {routed}, but --protocol is {protocol}. Drop the "
                    "route, or the flag.",
                    routed=self._routed[0],
                    protocol=self.protocol,
                )
            )

    def given(self, uses: Use) -> dict[str, Any]:
        """By name, the options with any of these uses that are not at their defaults."""
        return {
            name: value
            for name, option in declared(Spec, uses).items()
            if (value := getattr(self, name)) != option.default
        }

    @property
    def sampling(self) -> dict[str, Any]:
        return self.given(Use.SAMPLING)

    @property
    def replicas(self) -> list["Spec"]:
        """This spec for each `url` alone, with its own management port."""
        return [
            replace(self, url=(url,), management_url=self.management_url[n : n + 1])
            for n, url in enumerate(self.url)
        ]

    @cached_property
    def _routed(self) -> list[str]:
        """The protocols whose route `url` ends in. The longest route wins, and may be shared."""
        path = self.url[0].path if self.url else ""
        starts = {
            name: found.start()
            for name, one in PROTOCOLS.items()
            if (found := re.search(f"(?:{one.route_pattern})$", path))
        }
        return [name for name, start in starts.items() if start == min(starts.values())]

    @property
    def _guides(self) -> list[Guide]:
        asked = (
            self.json_schema is not None and Guide("schema", self.json_schema),
            self.json_object and Guide("json"),
            self.regex and Guide("regex", self.regex),
            self.choice and Guide("choice", list(self.choice)),
        )
        return [one for one in asked if isinstance(one, Guide)]

    @property
    def guide(self) -> Guide | None:
        return next(iter(self._guides), None)

    @property
    def url_has_route(self) -> bool:
        return bool(self._routed)

    @property
    def wire(self) -> str:
        """The protocol in force."""
        return self.protocol or next(iter(self._routed or PROTOCOLS))

    @property
    def kind(self) -> str:
        """Of its requests."""
        return PROTOCOLS[self.wire].kind

    @cached_property
    def generates(self) -> bool:
        return PROTOCOLS[self.wire].generates

    @property
    def slots(self) -> int | None:
        """The concurrency in force. None is no cap."""
        return self.concurrency or (None if self.rate else DEFAULT_CONCURRENCY)

    @property
    def chat_turns(self) -> Distribution | None:
        """Of a synthetic chat."""
        return None if self.turns in WHICH_TURNS else parse_turns(self.turns)

    @property
    def image_sides(self) -> tuple[int, int]:
        return v.parse_image_size(self.image_size or DEFAULT_IMAGE_SIZE)

    @property
    def secrets(self) -> list[str]:
        return secrets_of(self)

    def stored(self) -> dict[str, Any]:
        """As plain JSON values, without secrets, and with the choices that were made for it."""
        size = self.images and (self.image_size or DEFAULT_IMAGE_SIZE)
        chosen = {"protocol": self.wire, "concurrency": self.slots, "image_size": size}
        return without_secrets(self) | chosen
