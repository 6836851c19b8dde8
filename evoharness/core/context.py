"""Puts views into words: a fresh prompt each turn, or one growing conversation."""

from collections.abc import Sequence
from dataclasses import replace

from evoharness.core.records import Message, Reply, View
from evoharness.core.templates import prompt


def _words(view: View) -> str:
    return prompt(
        "evoharness.core",
        "turn",
        objective=view.objective,
        history=view.history,
        observation=view.observation,
        panels=view.panels,
        result=view.result,
        admissible=view.admissible,
    )


class PerTurn:
    """The first paper's layout: one user message that holds past actions but no past results."""

    def __init__(self, instructions: str) -> None:
        self._instructions = instructions
        self.messages: tuple[Message, ...] = ()
        self.views: tuple[View, ...] = ()
        self._earlier: Sequence[str] = ()

    def show(self, view: View) -> None:
        if self._earlier:
            view = replace(view, result="\n".join((*self._earlier, view.result)).strip())
        # A plan that was just committed is both the result and a panel. Once is enough.
        said = replace(view, result="") if view.result in view.panels.values() else view
        self.messages = (Message("user", f"{self._instructions}\n\n{_words(said)}"),)
        self.views = (view,)

    def record(self, reply: Reply, results: Sequence[str]) -> None:
        """A view holds only the last result, and parallel tool calls have several."""
        self._earlier = results[:-1]


class Accumulated:
    """Earlier messages never change, so servers can cache them. Each turn adds only the news."""

    def __init__(self, instructions: str) -> None:
        self.messages: tuple[Message, ...] = (Message("system", instructions),)
        self.views: tuple[View, ...] = ()
        self._unsaid = ""

    def show(self, view: View) -> None:
        news = replace(view, history=())
        if self.views:
            old = self.views[-1].panels
            # A meta-action changes panels only by what its own result has just said.
            changed = (
                {} if view.result else {n: t for n, t in view.panels.items() if t != old.get(n)}
            )
            observation = "" if view.result else self._unsaid
            result = self._unsaid if view.result else ""
            news = View("", observation, view.admissible, view.verbs, (), result, changed)
        text = _words(news)
        if text or self.messages[-1].role != "tool":
            self.messages += (Message("user", text or "(no output)"),)
        self.views += (view,)

    def record(self, reply: Reply, results: Sequence[str]) -> None:
        """Add a reply, with one result for each of its actions."""
        calls = reply.tool_calls
        self.messages += (Message("assistant", reply.text, calls, blocks=reply.blocks),)
        # Servers insist on an answer to every call, even one that was not run.
        answers = [*results, *["Not run."] * len(calls)]
        self.messages += tuple(
            Message("tool", answer or "(no output)", call_id=call.id)
            for call, answer in zip(calls, answers, strict=False)
        )
        self._unsaid = "" if calls else "\n".join(results)
