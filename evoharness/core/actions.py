"""Reads actions out of replies."""

import json
import re
from collections.abc import Sequence

from evoharness.core.records import HARNESS_VERBS, SUBMIT, Action, Problem, Reply, Tool

_BLOCK = re.compile(r"<action>(.*?)</action>", re.I | re.S)


def parse_command(reply: Reply, admissible: Sequence[str], *, bare: bool = False) -> Action:
    """The one action of a reply to a text environment. `bare` is the few-shot one-line format."""
    blocks = _BLOCK.findall(reply.text) or (reply.text.splitlines()[:1] if bare else [])
    if not blocks or not blocks[0].strip():
        return _unparsable(reply)
    text = blocks[0].strip()
    problem: Problem | None = "several" if len(blocks) > 1 else None
    verb = re.split(r"[ \[:]", text.lower())[0]
    if verb in HARNESS_VERBS or (bare and verb == "think"):
        argument = text[len(verb) :].strip(" []:")
        return Action(f"{verb} [{argument}]", verb, {"text": argument}, problem=problem)
    if text.lower() not in admissible:
        problem = "inadmissible"
    return Action(text.lower(), verb, problem=problem)


def parse_calls(reply: Reply, tools: Sequence[Tool], *, native: bool) -> list[Action]:
    """The actions of a reply to a tool environment: at least one, and one for each native call."""
    if reply.tool_calls:
        return [_call(c.name, json.loads(c.arguments), tools, c.id) for c in reply.tool_calls]
    if blocks := _BLOCK.findall(reply.text):
        if not blocks[0].lstrip().startswith("{"):
            return [parse_command(reply, ())]
        call = json.loads(blocks[0])
        return [_call(call["tool"], call.get("arguments", {}), tools)]
    if native and reply.text and reply.finish == "stop":
        return [_call(SUBMIT, {"answer": reply.text}, tools)]
    return [_unparsable(reply)]


def _call(name: str, arguments: dict[str, object], tools: Sequence[Tool], id: str = "") -> Action:
    known = name in HARNESS_VERBS or any(tool.name == name for tool in tools)
    text = f"{name} {json.dumps(arguments)}"
    return Action(text, name, arguments, id, None if known else "inadmissible")


def _unparsable(reply: Reply) -> Action:
    causes: dict[str, Problem] = {"truncated": "truncated", "refused": "declined"}
    return Action("", problem=causes.get(reply.finish, "unparsable"))
