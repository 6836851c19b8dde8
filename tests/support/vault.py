"""A two-tool test benchmark: read a code from a drawer, then unlock a vault with it."""

import threading

from pydantic import Field

from evoharness import Benchmark, Environment, Observation, Outcome, Task, Tool


def tool(name, parameter):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return Tool(name, f"Use the {name}.", schema | {"required": [parameter]})


class VaultEnvironment(Environment):
    tools = (tool("peek", "drawer"), tool("unlock", "code"))

    def __init__(self, task, fault):
        self.objective = f"Open vault {task.id}."
        self.opening = Observation("There is a drawer named top.")
        self.code, self.unlocked, self.fault = f"code-{task.id}", False, fault

    def step(self, action):
        if self.fault == "hang":
            threading.Event().wait()
        if self.fault == "crash":
            raise RuntimeError("the vault fell over")
        if action.name == "peek":
            found = action.arguments.get("drawer") == "top"
            return Observation(self.code if found else "No such drawer.", ok=found)
        self.unlocked = action.arguments.get("code") == self.code
        return Observation("Open." if self.unlocked else "Wrong code.", ok=self.unlocked)

    def grade(self, answer):
        return Outcome(self.unlocked, float(self.unlocked), "graded", {"code": self.code})


class Vault(Benchmark):
    size: int = 4
    faults: dict[str, str] = Field(default_factory=dict)

    def tasks(self, split):
        return [Task(f"{split}-{n}", "vault") for n in range(self.size)]

    def open(self, task):
        return VaultEnvironment(task, self.faults.get(task.id))
