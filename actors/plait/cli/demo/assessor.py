"""The assessment by a real model, which may be a tiny one that ignores its instructions."""

import re
from typing import Final

from plait import Context, Fail
from plait.agents import Model, Reply, model

_QUESTION: Final = (
    "Policy: {policy}\nComplaint: {complaint}\n\n"
    "Is a refund due? Answer yes or no, in one short sentence."
)
_NO: Final = re.compile(r"\W*no\s*([^\w\s]|\n|$)", re.IGNORECASE)  # but not "No doubt it is"


def assessor(spec: str) -> Model:
    local = "@" in spec or spec.startswith("ollama:")  # where a ramble can take minutes
    return model(spec, max_tokens=200) if local else model(spec)


async def consult(chosen: Model, ctx: Context, policy: str, complaint: str) -> tuple[bool, str]:
    """Whether to propose a refund, and the model's words. Only a plain no spares the approver."""
    question = _QUESTION.format(policy=policy, complaint=complaint)
    try:
        reply: Reply[None] = await chosen(ctx, question)
    except Fail as error:
        if "cut short" not in str(error):
            raise
        return True, "(it went on until its reply was cut short)"
    return not _NO.match(reply.text), reply.text
