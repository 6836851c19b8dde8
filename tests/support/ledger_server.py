"""A small MCP server over a file in its working folder. It needs no SDK, so it starts at once."""

import json
import os
import sys
import time
from pathlib import Path

LEDGER = Path("ledger.txt")


def add(amount):
    LEDGER.write_text(f"{LEDGER.read_text()}{int(amount)}\n")
    return "Added."


TOOLS = {
    "add": add,
    "total": lambda: str(sum(map(int, LEDGER.read_text().split()))),
    "erase": lambda: str(LEDGER.write_text("")),
    "variables": lambda: json.dumps(dict(os.environ)),
    "wait": lambda: time.sleep(60),
    "crash": lambda: os._exit(1),
}


def answer(method, params):
    if method == "initialize":
        about = {"name": "ledger", "version": "1"}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    try:
        text, failed = TOOLS[params["name"]](**params.get("arguments", {})), False
    except (TypeError, ValueError) as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


if __name__ == "__main__":
    print("Published servers chatter like this.", flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
