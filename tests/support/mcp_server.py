#!/usr/bin/python3
"""An MCP server on its standard streams. Its one tool is described by its arguments and by $MCP_MARK."""

import json
import os
import sys

name, *words = sys.argv[1:]
tool = {
    "name": name,
    "description": " ".join((*words, os.environ.get("MCP_MARK", ""))),
    "inputSchema": {"type": "object", "properties": {}},
}
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"error": {"code": -32601, "message": "unknown method"}}
    if request["method"] == "initialize":
        about = {"serverInfo": {"name": name, "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": {"protocolVersion": request["params"]["protocolVersion"], **about}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [tool]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
    if request["method"] == "tools/list":
        open("mcp-ready", "w").close()
