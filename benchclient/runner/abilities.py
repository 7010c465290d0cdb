"""Refusing a plan that asks for more than its protocol can do."""

from benchclient.base.language import enumerated, tr
from benchclient.errors import BadInput
from benchclient.options.classes import naming_class
from benchclient.protocols import PROTOCOLS
from benchclient.protocols.base import Generation
from benchclient.protocols.sampling import reply_limit_in
from benchclient.runner.plan import Plan
from benchclient.store.metrics import BATCHED
from benchclient.workloads.synthetic import ENDLESS


def check_protocol(plan: Plan) -> None:
    for name, part in plan.parts.items():
        with naming_class(name):
            _check_part(part)
    if len(plan.parts) > 1 and len({one.route(Generation()) for one in plan.parts.values()}) > 1:
        raise BadInput(tr("Token ids go to another route than text, so a mix cannot have both."))


def _check_part(plan: Plan) -> None:
    name, protocol, guide = plan.spec.wire, PROTOCOLS[plan.spec.wire], plan.spec.guide
    if plan.spec.images and not protocol.takes_messages:
        takers = enumerated(name for name, other in PROTOCOLS.items() if other.takes_messages)
        raise BadInput(
            tr("{name} cannot take images. These can: {takers}.", name=name, takers=takers)
        )
    if plan.workload.log and name in plan.workload.log.misfits:
        raise BadInput(plan.workload.log.misfits[name])
    if plan.workload.first_conversation and not protocol.takes_messages:
        raise BadInput(
            tr(
                "{item} has messages that need a chat template, and {name} applies none. Use "
                "--protocol openai-chat.",
                item=plan.workload.first_conversation,
                name=name,
            )
        )
    if plan.workload.kind in BATCHED and plan.workload.kind != protocol.kind:
        taker = next(name for name, one in PROTOCOLS.items() if one.kind == plan.workload.kind)
        raise BadInput(
            tr(
                "Each row of {source} is a request for {kind}. Use --protocol {taker}, or name "
                "a column of text to send with --column.",
                source=plan.workload.source,
                kind=plan.workload.kind,
                taker=taker,
            )
        )
    if plan.sends_ids and not protocol.token_route:
        takers = tr(" or ").join(name for name, other in PROTOCOLS.items() if other.token_route)
        raise BadInput(
            tr(
                "{name} cannot take token ids. Use --protocol {takers}.",
                name=name,
                takers=takers,
            )
        )
    if not protocol.takes_adapters and _names_models(plan):
        takers = enumerated(name for name, other in PROTOCOLS.items() if other.takes_adapters)
        raise BadInput(
            tr(
                "{name} cannot name a model for each prompt. These can: {takers}.",
                name=name,
                takers=takers,
            )
        )
    if protocol.needs_limit and not _limits_replies(plan):
        raise BadInput(tr("{name} needs a limit on each reply. Give --max-tokens.", name=name))
    if plan.spec.logprobs and not protocol.gives_logprobs:
        takers = enumerated(name for name, other in PROTOCOLS.items() if other.gives_logprobs)
        raise BadInput(
            tr(
                "{name} cannot ask for --logprobs. These can: {takers}.",
                name=name,
                takers=takers,
            )
        )
    if plan.spec.logprobs and plan.spec.no_text:
        raise BadInput(
            tr("--logprobs keeps each reply's tokens, which --no-text forbids. Drop one of them.")
        )
    if guide and guide.kind not in protocol.guides:
        takers = enumerated(name for name, other in PROTOCOLS.items() if guide.kind in other.guides)
        raise BadInput(
            tr(
                "{name} has no structured output of this kind. These have: {takers}.",
                name=name,
                takers=takers,
            )
        )


def _limits_replies(plan: Plan) -> bool:
    of_all = plan.reply_limit or plan.workload.log or reply_limit_in(plan.spec.extra_body)
    return bool(of_all) or all(item.max_tokens for item in plan.workload.items)


def _names_models(plan: Plan) -> bool:
    sent = () if plan.synthetic else plan.distinct_positions(ENDLESS)
    return bool(plan.adapters) or any(plan.item(position).model for position in sent)
