"""What the router shows to people: its files, `/pools`, `inferpool status` and `explain`."""

import asyncio
import json
import signal
import sys
from subprocess import PIPE

import pytest

from inferpool.cli import main
from tests.keys import bearer, write_keys
from tests.router.harness import IMAGE, TEXT, VISION, chat, pool, until
from tests.support import INFERPOOL, free_port

ASLEEP = {
    "capabilities": ["embedding"],
    "conditions": [{"type": "Ready", "reason": "Sleeping", "message": "a request wakes it"}],
}


@pytest.fixture
def run(monkeypatch, capsys):
    """The exit code of a command, and the lines that it printed with single spaces."""

    async def command(*arguments):
        def exit_code():
            with pytest.raises(SystemExit) as ended:
                main()
            return ended.value.code

        monkeypatch.setattr(sys, "argv", ["inferpool", *map(str, arguments)])
        code = await asyncio.to_thread(exit_code)
        return code, [" ".join(line.split()) for line in "".join(capsys.readouterr()).splitlines()]

    return command


@pytest.fixture
async def three(rig, monkeypatch):
    text, vision = await rig.worker(TEXT, max_concurrency=1), await rig.worker(VISION)
    asleep = pool("embed", servedNames=["e"], status=ASLEEP)
    router = await rig.pools((pool("text"), [text]), (pool("vision"), [vision]), (asleep, []))
    monkeypatch.setenv("INFERPOOL_URL", router.url)
    return router, text, vision


async def test_status_shows_pools_and_workers(three, run):
    router, text, vision = three
    text.hold()
    calls = [router.begin(), router.begin({"model": "e"}, "/v1/embeddings")]
    await router.expect_queued(1)
    await until(lambda: text.running)
    assert await run("status") == (
        0,
        [
            "POOL STATE READY RUNNING QUEUED MODELS CAPABILITIES DETAIL",
            "ns/embed Sleeping 0/0 0 1 e embedding a request wakes it",
            "ns/text Serving 1/1 1 0 m chat, streaming",
            "ns/vision Serving 1/1 0 0 m chat, image_input, streaming",
            "",
            "WORKER POOL STATE LOAD",
            f"{text.url} ns/text ready 1/1",
            f"{vision.url} ns/vision ready 0/-",
        ],
    )
    text.let_go()
    await calls[0]
    _, lines = await run("status", "--json", "--url", f"127.0.0.1:{router.port}/v1/")
    assert [each["replies"] for each in json.loads("".join(lines))["pools"]] == [0, 1, 0]
    calls[1].cancel()


async def test_watch_prints_each_change_until_ctrl_c(three):
    router, text, _ = three
    watch = await asyncio.create_subprocess_exec(*INFERPOOL, "status", "--watch", stdout=PIPE)
    try:
        async with asyncio.timeout(30):
            await watch.stdout.readuntil(b"ns/vision")
            router.set((pool("renamed"), [text]))
            await watch.stdout.readuntil(b"ns/renamed")
    finally:
        watch.send_signal(signal.SIGINT)
    assert await watch.wait() == 0


async def test_explain(three, run, tmp_path):
    _, text, vision = three
    _, lines = await run("explain", "m", "--stream")
    assert lines[1] == "Needs: chat, streaming"
    assert lines[4] == f"yes text {text.url} weight 100, load 0"
    assert lines[5].startswith(f"maybe vision {vision.url} only while")

    (tmp_path / "body").write_text(json.dumps(chat([IMAGE])))
    code, lines = await run("explain", "-d", f"@{tmp_path}/body")
    assert (code, lines) == await run("explain", "--image", "-H", "x-route-model: m")
    assert "no text it lacks image_input" in lines

    _, lines = await run("explain", "e", "--route", "v1/embeddings")
    assert "yes embed the request would wait: Sleeping: a request wakes it" in lines
    code, lines = await run("explain", "m", "--speak")
    assert code == 1
    assert lines[2].startswith("Refused with 400 capability_not_offered")
    assert not text.seen + vision.seen


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", "m", "-d", "{}"], "--data is the whole request"),
        (["explain", "-d", "{"], "answered 400"),
        (["explain", "-d", "@/no/such/file"], "cannot read /no/such/file"),
        (["explain", "-H", "name"], "has no colon"),
        (["explain", "--route", "/nowhere"], "there is no route /nowhere"),
        (["status", "--url", "ftp://127.0.0.1"], "must start with http"),
        (["status", "--url", "127.0.0.1:port"], "cannot ask"),
        (["status", "--api-key", "a\nb"], "a character that no key has"),
        (["status", "--watch", "--url", f"127.0.0.1:{free_port()}"], "no router answers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_mistake_gets_one_line(three, run, arguments, cause):
    code, (line,) = await run(*arguments)
    assert code == 2
    assert cause in line


async def test_a_server_that_is_no_router_is_called_so(worker, run):
    assert "is it an inferpool router?" in (await run("status", "--url", worker.url))[1][0]


async def test_a_worker_cannot_steer_the_terminal(rig, run):
    router = await rig.static(await rig.worker(models=["\x1b[2J[red]m"]))
    for command in ("status", "explain"):
        shown = "".join((await run(command, "--url", router.url))[1])
        assert r"\x1b[2J[red]m" in shown
        assert "\x1b" not in shown


async def test_a_tenant_sees_only_its_own_models(rig, tmp_path, run):
    keys = write_keys(tmp_path / "keys.json", admin={}, team={"models": ["m"]})
    workers = await rig.worker(models=["m", "secret"]), await rig.worker(models=["other"])
    router = await rig.static(*workers, flags=["--keys", keys])
    router.session.headers.update(bearer("admin"))
    await router.expect("state", ["ready", "ready"])
    await router.post(chat(model="secret"))
    status = ["status", "--json", "--url", router.url]
    assert "needs an API key" in (await run(*status))[1][0]
    seen = "".join((await run(*status, "--api-key", "team"))[1])
    assert [(p["models"], p["replies"]) for p in json.loads(seen)["pools"]] == [(["m"], 0)]
    assert "secret" not in seen


async def test_only_the_files_of_the_page_are_served(router):
    page = await router.get("/ui/")
    assert b"<title>inferpool" in page.body
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    for path in (b"/ui/../../main.py", b"/ui/%2e%2e/openapi.json", b"/ui/none.js"):
        reply = await router.raw(b"GET %b HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n" % path)
        assert reply.startswith(b"HTTP/1.1 404")
