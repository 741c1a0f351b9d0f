"""What the scripted model does in every framework, and what it must have been sent."""

import json
import subprocess
import sys
from pathlib import Path

from remote import PIXEL

TASK = "Draw a badge that says hello."
ANSWER = "It is in badge.png."
LEFT_OUT = "you cannot see them"
RUN = ("run_skill_script", {"skill_id": "badge", "script": "draw.sh", "args": ["hello", "a b"]})
REPLIES = [
    ("search_skills", {"query": "badge"}),
    ("install_skill", {"skill_id": "acme/skills/badge"}),
    ("load_skill", {"skill_id": "badge"}),
    ("run_skill_script", {"skill_id": "badge", "colour": "red"}),
    RUN,
    ANSWER,
]
# What each of those results says. The fourth is the daemon's own explanation of a mistake.
RESULTS = ["acme/skills/badge", "load_skill", "Run draw.sh with its", "Call run_skill_script with", "[hello][a b]"]


def check(requests, tools, *, picture=True):
    """Asserts that the model got the catalog, the daemon's own schemas, each result, and the picture."""
    assert len(requests) == len(REPLIES)
    assert "<name>shell</name>" in json.dumps(requests[0])
    offered = {tool["name"]: tool for tool in (each.get("function", each) for each in requests[0]["tools"])}
    assert sorted(offered) == sorted(tool.name for tool in tools)
    for tool in tools:
        assert offered[tool.name]["description"] == tool.description
        assert not offered[tool.name].get("strict")
        for keyword in ("properties", "required"):
            assert offered[tool.name]["parameters"].get(keyword) == tool.input_schema.get(keyword), tool.name
    for before, request, says in zip(requests, requests[1:], RESULTS):
        assert says in json.dumps(turns(request)[len(turns(before)) + 1:])
    sent = [part for turn in turns(requests[-1]) for part in parts(turn) if "image" in part["type"]]
    assert len(sent) == picture and all("data:image/png;base64," + PIXEL in json.dumps(part) for part in sent)
    assert json.dumps(requests[-1]).count(PIXEL) == picture, "the picture was also sent as text"


def turns(request):
    return request.get("input") or request["messages"]


def parts(turn):
    content = turn.get("output") or turn.get("content")
    return content if isinstance(content, list) else []


def check_types(adapter):
    """Checks an adapter against its framework's own annotations."""
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"src/skilld/{adapter}.py"]
    subprocess.run(mypy, cwd=Path(__file__).parents[1], check=True)
