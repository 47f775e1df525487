"""`wgonnx transcribe`: the words of a recording, as text or as subtitles."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from wgonnx.cli.files import check_writable, writing
from wgonnx.cli.output import print_json, print_now
from wgonnx.tasks.transcriber import Transcriber
from wgonnx.tasks.transcript import Segment, clock


def run(args: Namespace) -> int:
    sound = Path(args.sound).expanduser()
    sound.stat()  # Before a model is fetched for it.
    target = Path(args.save).expanduser() if args.save else None
    if target:
        check_writable(target, sound)
    form = args.format or ("srt" if target and target.suffix.lower() == ".srt" else "text")
    transcriber = Transcriber(args.model, variant=args.variant, ops=args.ops)
    settings = {"language": args.language, "translate": args.translate}

    if target or args.json:
        transcript = transcriber.transcribe(sound, **settings)
        segments = list(transcript.segments)
        if target:
            with writing(target) as file:
                file.writelines(_entry(s, n, form).encode() for n, s in enumerate(segments, 1))
        if args.json:
            whole = {"text": transcript.text, "language": transcript.language}
            print_json({**whole, "segments": list(map(vars, segments))})
    else:
        segments = []
        for segment in transcriber.stream(sound, **settings):
            segments.append(segment)
            print_now(_entry(segment, len(segments), form))
    if not segments:
        print("[no speech was heard]", file=sys.stderr)
    elif args.language is None:
        print(f"[language: {segments[0].language}]", file=sys.stderr)
    return 0


def _entry(segment: Segment, number: int, form: str) -> str:
    if form == "srt":
        return segment.as_subtitle(number)
    times = f"[{clock(segment.start)} --> {clock(segment.end)}] "
    return f"{times * (form == 'timed')}{segment.text}\n"
