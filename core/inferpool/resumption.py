"""What a router and a resumable worker say to each other, so that a stream outlives its worker.

A router sends `HEADER: 0 0` with a streamed request. A worker that can resume it repeats the
header, and ends each batch of events but the last with a note, which is an SSE comment. A batch
counts once its note is there.

If the worker dies, the router sends the request to another with the notes joined after the body,
and `HEADER: <bytes of notes> <milliseconds since the request arrived>`. That worker answers with
what follows the last batch. Only workers know what a note means.
"""

HEADER = "x-inferpool-resume"
# JSON cannot hold this control character, so no event does.
NOTE_START, NOTE_END = b":\x1e", b"\n\n"
# Of one stream: about 400,000 tokens.
MAX_NOTES_BYTES = 4 << 20
