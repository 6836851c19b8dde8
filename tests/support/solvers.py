"""Scripted models for the tool benchmarks. They replay known solutions, and think nothing."""

import json
import re

from tests.support.server import Call, prompt_of


def judge_by_numbers(prompt):
    """A claim holds if the answer has each of its numbers."""
    claim, answer = re.findall(r"^(?:Claim|Answer): (.*)$", prompt, re.M)
    wanted, given = (set(re.findall(r"\d+(?:\.\d+)?", text)) for text in (claim, answer))
    verdict = "fulfilled" if wanted <= given else "not_fulfilled"
    return json.dumps({"reason": "By its numbers.", "verdict": verdict})


def solvers(references):
    """A script for the models `idle`, `reference` and `judge`.

    `references` maps a piece of each task's text to its `Reference`. The answer repeats the calls
    and what the tools said, so a judged task passes only if its tools really worked.
    """

    def script(body):
        prompt, messages = prompt_of(body), body["messages"]
        if body["model"] == "judge":
            return judge_by_numbers(prompt)
        turn = sum(message["role"] == "assistant" for message in messages)
        calls = () if body["model"] == "idle" else _find(references, prompt).calls
        if turn < len(calls):
            name, arguments = calls[turn].name, json.loads(calls[turn].arguments)
        else:
            said = [prompt_of({"messages": [m]}) for m in messages[2:]]
            said += [call.arguments for call in calls]
            name, arguments = "submit", {"answer": "\n".join(text[:2000] for text in said if calls)}
        if body.get("tools"):
            return Call(name, arguments)
        return f"<action>{json.dumps({'tool': name, 'arguments': arguments})}</action>"

    return script


def _find(references, prompt):
    return references[max((text for text in references if text in prompt), key=len)]
