"""The requests that are not measured: calibration, the warm-up, priming and a control."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec import structs

from benchclient.analysis.advice import advice, advice_for, is_refusal, refuses_any_request
from benchclient.base.language import Phrase, phrase, tr
from benchclient.errors import BadInput
from benchclient.protocols.request import Request, Text
from benchclient.runner.plan import Plan
from benchclient.store.manifest import Manifest, Notice, warning
from benchclient.store.record import Failure, Record
from benchclient.worker.messages import Job
from benchclient.workloads.images import with_images
from benchclient.workloads.prefixes import warmup_request

_IMAGE_QUESTION, _TEST_IMAGE = "What does this show?", (512, 512)


@dataclass(frozen=True)
class Preparation:
    plan: Plan
    manifest: Manifest
    send: Callable[[Iterator[Job], int], Iterator[Record]]  # that many jobs, unmeasured

    def before(self) -> Iterator[Notice]:
        if self.plan.warmups:
            if self.plan.synthetic:
                self._calibrate(self.plan.synthetic.outline(0).input_tokens)
            yield from self._warm_up()
            if self.plan.sends_images:
                self._count_test_image()
        if self.plan.cache == "warm":  # last, so that the warm-up pushes nothing out again
            yield from self._prime()

    def _calibrate(self, typical: int) -> None:
        """Learns the server's tokens a word, and what its chat template adds."""
        filler, server = self.plan.filler, self.manifest.server
        known = filter(None, (server.max_input_tokens, server.max_context_tokens))
        sizes = filler.sample_sizes(typical, min(known, default=None))
        items = [
            Request(f"calibration#{n}", Text(filler.sample(size))) for n, size in enumerate(sizes)
        ]
        points = sorted(
            (sizes[record.seq], record.input_tokens)
            for record in self.send(one_token_jobs(items), len(items))
            if record.input_source == "server" and record.input_tokens
        )
        if len(points) == len(sizes) and filler.calibrate(*points):
            self.manifest.workload.calibration = {
                "tokens_per_word": filler.per_word,
                "overhead_tokens": filler.overhead,
            }

    def _count_test_image(self) -> None:
        """Sends each replica one question without an image, and then with one."""
        plain, replicas = Request("image-test#0", Text(_IMAGE_QUESTION)), len(self.plan.spec.url)
        items = [plain] * replicas + [with_images(plain, 1, _TEST_IMAGE) for _ in range(replicas)]
        counts = {
            (record.replica, record.images): record.input_tokens or 0
            for record in self.send(one_token_jobs(items), len(items))
            if record.input_source == "server"
        }
        if len(counts) == len(items):
            added = min(counts[replica, 1] - counts[replica, 0] for replica in range(replicas))
            self.manifest.workload.test_image_tokens = added

    def _warm_up(self) -> Iterator[Notice]:
        plan = self.plan
        records = list(self.send(plan.warmup(), plan.warmups))
        if any("token" in one.message.lower() for one in _refusals(records).values()):
            # The warm-up's short replies may be the cause, as with a `min_tokens` above them.
            records = list(self.send(plan.warmup(whole_replies=True), plan.warmups))
        for replica, refusal in _refusals(records).items():
            if refuses_any_request(refusal) or not plan.other_lengths_follow:
                self._refuse(replica, refusal)
        errors = [record.error for record in records if record.error]
        if not errors or self.manifest.status == "crashed":  # then the server is not to blame
            return
        kind = Counter(error.kind for error in errors).most_common(1)[0][0]
        failure = next(error for error in errors if error.kind == kind)
        cold = phrase("Check the server's log: it may still have been cold.")
        yield warning(
            "warmup_failed",
            "{failed:,} of {sent:,} warm-up requests failed ({words}). {remedy}",
            failed=len(errors),
            sent=len(records),
            words=in_words(failure),
            remedy=remedy_for(failure, self.manifest, cold),
        )

    def _refuse(self, replica: int, failure: Failure) -> None:
        urls = self.plan.spec.url
        words = in_words(failure)
        if len(urls) > 1:
            refused = tr(
                "The replica {url} refused every warm-up request. {words}",
                url=urls[replica],
                words=words,
            )
        else:
            refused = tr("The server refused every warm-up request. {words}", words=words)
        raise BadInput(f"{refused}\n{advice_for(failure.kind, failure.message, self.manifest)}")

    def _prime(self) -> Iterator[Notice]:
        # Replicas take turns, so each gets one of the copies.
        primers = [primer for primer in self.plan.primers() for _ in self.plan.spec.url]
        records = self.send(one_token_jobs(primers), len(primers))
        if not any([record.status == "ok" for record in records]):  # noqa: C419 (all must be sent)
            yield warning(
                "nothing_primed",
                "--cache warm primed nothing: the prompts share no opening, or the server refused "
                "it. For synthetic prompts, give --prefix-tokens.",
            )

    def control(self, trouble: Phrase | str) -> Iterator[Notice]:
        """After guided requests all went wrong: does the same request work without the guide?"""
        like = warmup_request(self.plan.item(next(self.plan.positions())), 0)
        item = Request("control#0", like.content)
        if [record.status for record in self.send(one_token_jobs([item]), 1)] == ["ok"]:
            yield warning(
                "guided_decoding_broken",
                "Plain generation works, but guided decoding does not ({trouble}). Check the "
                "server's structured-output backend, and that it supports this schema or mode.",
                trouble=trouble,
            )


def in_words(failure: Failure) -> Phrase:
    return phrase("{place}: {words}", place=failure.kind, words=failure.words or failure.message)


def _refusals(records: list[Record]) -> dict[int, Failure]:
    """By replica, of those that did nothing but refuse."""
    others = {one.replica for one in records if not (one.error and is_refusal(one.error))}
    refused = (one for one in records if one.replica not in others)
    return {one.replica: one.error for one in refused if one.error}


def remedy_for(failure: Failure, manifest: Manifest, otherwise: Phrase) -> Phrase:
    if not is_refusal(failure):
        return otherwise
    remedy = advice(failure.kind, failure.message, manifest)
    return remedy or phrase("The server refuses these requests: change what its words name.")


def one_token_jobs(requests: list[Request]) -> Iterator[Job]:
    for seq, request in enumerate(requests):
        yield Job(seq, structs.replace(request, max_tokens=1, unguided=True))
