"""Work for executors to run, and a stand-in for `vllm serve`. Its model is scripted."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from evoharness.core.errors import Halt
from tests.support.server import ScriptedServer
from tests.support.studies import open_vault

ROOT = Path(__file__).parents[2]


def wait_until(condition, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return found


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def meet(folder, name, company):
    """Returns only once `company` jobs have begun, with its GPUs and the span of its life."""
    began = time.time()
    (folder / name).touch()
    wait_until(lambda: len(list(folder.iterdir())) >= company)
    return os.environ.get("CUDA_VISIBLE_DEVICES"), began, time.time()


def die(tally, times):
    with tally.open("a") as file:
        file.write(".")
    if len(tally.read_text()) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def hang(note):
    note.with_suffix(".draft").write_text(str(os.getpid()))
    note.with_suffix(".draft").rename(note)
    threading.Event().wait()


def halt_after(note):
    wait_until(note.exists)
    raise Halt("the quota is spent")


def spend_all(budget, ceiling, cost):
    """How many calls it could make."""

    async def calls():
        count = 0
        with suppress(Halt):
            while True:
                await budget.reserve(ceiling)
                await asyncio.sleep(0.001)
                budget.settle(ceiling, cost)
                count += 1
        return count

    return asyncio.run(calls())


def served(name, log, gpus, delay=0.0, **keys):
    """A model whose server notes in `log` when it starts and whom it answers."""
    code = f"import sys; sys.path[:0] = [{str(ROOT)!r}]; import tests.support.jobs as j; j.serve()"
    command = [sys.executable, "-c", code, "{model}", "{port}", str(log), str(delay)]
    return {"model": f"openai/{name}", "serve": {"gpus": gpus, "command": command}} | keys


def noted(log, what):
    lines = map(json.loads, log.read_text().splitlines() if log.exists() else ())
    return [line for line in lines if line["what"] == what]


def serve():
    model, port, log, delay = sys.argv[1:]
    me = {"model": model, "pid": os.getpid(), "gpus": os.environ["CUDA_VISIBLE_DEVICES"]}

    def note(what, **more):
        with Path(log).open("a") as file:
            file.write(json.dumps(me | {"what": what} | more) + "\n")

    def answer(body):
        note("call", asked=body["model"])
        return open_vault(body) if "tools" in body else "<cheatsheet>Peek first.</cheatsheet>"

    class Healthy(ScriptedServer):
        def finish_request(self, request, address):
            if request.recv(3, socket.MSG_PEEK) != b"GET":
                return super().finish_request(request, address)
            request.recv(4096)
            return request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")

    note("start", beside=[s["model"] for s in noted(Path(log), "start") if is_alive(s["pid"])])
    with Healthy(answer, port=int(port), delay=float(delay)):
        threading.Event().wait()
