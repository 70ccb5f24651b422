import json
import os
import re
import shutil
import subprocess
from html import unescape
from html.parser import HTMLParser

import pytest
from study.builders import failing, passing, store_run

from kerneljudge.cli.report import Options, report
from kerneljudge.core.records import Failure, Source, TaskKey, Verdict
from kerneljudge.report.document import markdown

HOSTILE = '</pre></script><script>document.title="owned"</script><img src=x> | `` @team {{7*7}}'
FAILURE = Failure(
    "stress/12", "mm(T([64, 4096], f32))", "too far off", "out", (3, 1), "1.5", "1.25", 800.0, 16.0
)


def large_run(path, count=500):
    sources, tasks = [], []
    for n in range(count):
        sources.append(Source(f"op{n}.py", {f"op{n}.py": f"def op{n}(x):\n    return x < {n}\n"}))
        name, digest = f"aten.op{n}.default", sources[-1].digest
        if n % 5:
            tasks.append(passing(name, 2 ** ((n * 37 % 101 - 40) / 20), source=digest))
        else:
            tasks.append(failing(name, failures=[FAILURE], reason="too far off", source=digest))
    store_run(path, tasks, sources=sources)
    return path


def hostile_run(path):
    source = Source(HOSTILE, {HOSTILE: HOSTILE})
    failure = Failure(HOSTILE, HOSTILE, f"{HOSTILE}\n```\n# heading")
    texts = {"reason": HOSTILE, "traceback": HOSTILE, "notes": [HOSTILE], "labels": [HOSTILE]}
    task = failing(HOSTILE, failures=[failure], source=source.digest, **texts)
    store_run(path, [task], sources=[source], candidate=HOSTILE)
    return path


def page(store, name="report.html"):
    report(options=Options(store=store, out=store.with_name(name)))
    return store.with_name(name).read_text("utf-8")


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.seen = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.seen.append((tag, dict(attrs)))


def test_the_page_holds_scores_failures_speedups_and_source(tmp_path):
    text = unescape(page(large_run(tmp_path / "my store.db", 5)))
    assert "4/5 tasks" in text
    assert "800.0 ULPs off, 16.0 allowed" in text and "50.0 times" in text
    assert (
        "kerneljudge explain aten.op0.default --run 1 --dtype float32 --case stress/12 "
        f"--store '{tmp_path}/my store.db'"
    ) in text
    assert "0.901x [0.883, 0.919] slower" in text
    assert "def op3(x):\n    return x < 3" in text


def test_users_text_stays_text_and_nothing_is_loaded(tmp_path):
    text = page(hostile_run(tmp_path / "s.db"))
    tags = Tags(text).seen
    assert [tag for tag, _ in tags if tag in ("script", "img", "link", "iframe")] == ["script"]
    assert all(attrs.get("href", "#")[0] == "#" and "src" not in attrs for _, attrs in tags)
    assert HOSTILE not in text and unescape(text).count(HOSTILE) >= 9
    assert not re.search(r"https?:|url\(|@import", text)


def test_an_unfinished_run_says_so(tmp_path):
    tasks = [passing("a", 2), failing("b", Verdict.UNTESTED, judge_failed=True)]
    scope = [TaskKey(name, "float32") for name in "abc"]
    store_run(tmp_path / "s.db", tasks, scope=scope, finished=False)
    for text in (page(tmp_path / "s.db"), page(tmp_path / "s.db", "report.md")):
        assert "did not finish" in text and "fault of the judge" in text and "1 missing" in text


def test_markdown_keeps_users_text_inside_code(tmp_path):
    text = page(hostile_run(tmp_path / "s.db"), "report.md")
    outside = re.sub(r"(?s)(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", text)
    assert not re.search("script|@team|heading", outside)
    (row,) = [line for line in text.splitlines() if "| wrong |" in line.replace("*", "")]
    (header,) = [line for line in text.splitlines() if line.startswith("| task")]
    assert len(re.findall(r"(?<!\\)\|", row)) == header.count("|")


def test_markdown_fits_a_comment_and_says_what_it_left_out(tmp_path):
    tasks = [failing(f"aten.{'long' * 20}{n}", failures=[FAILURE]) for n in range(400)]
    store_run(tmp_path / "s.db", tasks)
    text = page(tmp_path / "s.db", "report.md")
    left_out = int(re.search(r"(\d+) more failures", text)[1])
    assert len(text) <= markdown.LIMIT
    assert text.count("kerneljudge explain") + left_out == 400


def test_the_command(command, tmp_path):
    assert "no such store" in command("report").err
    large_run(tmp_path / ".kerneljudge" / "results.db", 2)
    assert command("report").out == "report.html\n"
    assert command("report --format markdown").out.startswith("## kerneljudge run 1")
    assert "disagrees" in command("report --format markdown --out a.html").err
    assert "overwritten" in command("report --out .kerneljudge/results.db").err
    assert command("report --run 9").status == 2


# Drives the page from a frame around it, since the page's own policy admits no other script.
DRIVER = """<iframe src="report.html" width="1200" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, one = (css) => page.querySelector(css), seen = {};
  const names = () => [...page.querySelectorAll("tr.task .name")]
    .filter((name) => name.checkVisibility()).map((name) => name.textContent);
  const set = (css, value, event) => {
    one(css).value = value;
    one(css).dispatchEvent(new Event(event));
  };
  seen.all = names().length;
  seen.styled = frames[0].getComputedStyle(one("table")).borderCollapse;
  one("#tasks th:nth-child(5) button").click();
  seen.slowest = names()[0];
  one("#tasks th:nth-child(5) button").click();
  seen.fastest = names()[0];
  seen.last = one("#tasks > tbody:last-child").dataset.verdict;
  set("#verdict", "failing", "change");
  seen.failing = one("#shown").value;
  set("#filter", "OP495 float32", "input");
  seen.found = names();
  const task = one("#tasks > tbody:not([hidden])");
  seen.folded = task.innerText;
  task.querySelector(".name").click();
  seen.unfolded = task.innerText;
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_sorting_and_filtering_500_tasks_in_a_browser(tmp_path):
    page(large_run(tmp_path / "s.db"))
    (tmp_path / "driver.html").write_text(DRIVER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    line = ["chromium", *(f"--{flag}" for flag in flags.split())]
    line += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "driver.html").as_uri()]
    dom = subprocess.run(line, capture_output=True, text=True, timeout=300, check=True).stdout
    seen = json.loads(unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert (seen["all"], seen["styled"], seen["last"]) == (500, "collapse", "wrong")
    extremes = [int(re.search(r"\d+", seen[end])[0]) * 37 % 101 for end in ("slowest", "fastest")]
    assert extremes == [0, 100]
    assert (seen["failing"], seen["found"]) == ("100 of 500 tasks", ["aten.op495.default"])
    assert "explain" not in seen["folded"]
    assert "explain aten.op495.default" in seen["unfolded"] and "x < 495" in seen["unfolded"]
