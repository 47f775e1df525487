"""`wgonnx tune`: finds this device's fastest kernels for a model, and keeps them on disk."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from wgonnx.cli.inputs import made_up_feeds
from wgonnx.cli.output import print_facts, print_json, print_table
from wgonnx.model import load
from wgonnx.session import Session
from wgonnx.text import shape_text
from wgonnx.tuning.search import Contest

_HEADERS = ("Kernel", "Sizes", "Default ms", "Tuned ms", "Winner")


def run(args: Namespace) -> int:
    with made_up_feeds(args, load(args.model).graph) as (feeds, _):
        session = Session(args.model, tune=args.budget or True, ops=args.ops)
        tuner = session._tuner
        assert tuner is not None
        if args.again:
            tuner.choices.ignore_disk()
        session.run(feeds)
    problems = [_described(contest) for contest in tuner.contests]
    folder = str(tuner.choices.folder)
    if args.json:
        print_json(
            {
                "adapter": session.adapter,
                "folder": folder,
                "kept": tuner.is_kept,
                "problems": problems,
            }
        )
        return 0

    if not problems:
        print("Nothing is left to tune at these sizes. --again measures them anew.")
        return 0
    rows = [
        (p["kernel"], shape_text(p["sizes"]), *_milliseconds([p]), p["winner"] or "the default")
        for p in problems
    ]
    print_table(_HEADERS, rows, right="Default ms,Tuned ms")
    untried = sum(problem["untried"] for problem in problems)
    print_facts(
        {
            "Adapter": session.adapter,
            "These kernels": "{} ms by default, {} ms tuned".format(*_milliseconds(problems)),
            "Kept in": folder if tuner.is_kept else "",
            "Out of time": f"{untried} candidates wait for the next run" if untried else "",
        }
    )
    return 0


def _described(contest: Contest) -> dict[str, Any]:
    winner = contest.winner
    return {
        **contest.problem._asdict(),
        "winner": winner,
        "default_seconds": contest.default_seconds,
        "tuned_seconds": contest.seconds[winner] if winner else contest.default_seconds,
        "untried": len(contest.waiting),
    }


def _milliseconds(problems: list[dict[str, Any]]) -> list[str]:
    totals = (sum(p[key] for p in problems) for key in ("default_seconds", "tuned_seconds"))
    return [f"{seconds * 1e3:.3f}" for seconds in totals]
