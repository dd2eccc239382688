from contextlib import closing

from schedsup_actors.model.transcript import TranscriptEvent
from schedsup_actors.store.output import OutputWriter, read_output
from schedsup_actors.store.transcripts import decode_events, encode_event


def test_a_full_ring_gives_only_whole_events_and_the_latest(tmp_path):
    events = [
        TranscriptEvent("tool_call", arguments={"type": "message", "n": n}) for n in range(99)
    ]
    with closing(OutputWriter(str(tmp_path), "t", 500)) as file:
        for count, event in enumerate(events, 1):
            file.write(encode_event(event))
            kept = decode_events(read_output(tmp_path, "t", 0)[0])
            assert kept and kept == events[count - len(kept) : count]
    assert len(kept) < 10


def test_a_long_event_keeps_both_ends_and_says_that_it_was_cut():
    long = "start" + "x" * 1_000_000 + "end"
    for arguments in ({"content": long}, {"edits": [{"new": long}]}):
        line = encode_event(TranscriptEvent("tool_call", text=long, arguments=arguments))
        [event] = decode_events(line)
        assert len(line) < 40_000 and event.truncated
        assert event.text.startswith("start") and event.text.endswith("end")
