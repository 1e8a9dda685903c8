"""The HTML report, as headless Chromium shows it."""

import json
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest

import kiln

DEMO = Path(__file__).parents[2] / "examples/demo"
MARKUP = "</script><marquee>'\"&amp;<!--"


class Page(HTMLParser):
    """The elements and the visible text, once the page's script has run."""

    def __init__(self, html, folder):
        super().__init__()
        self.tags, self.text, self.attributes = [], "", set()
        (folder / "report.html").write_text(html)
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--enable-logging=stderr"]
        command = ["chromium", *flags, f"--user-data-dir={folder}", "--dump-dom", (folder / "report.html").as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
        assert "CONSOLE" not in done.stderr
        self.feed(done.stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        if self.tags and self.tags[-1] not in ("script", "style"):
            self.text += data


@pytest.mark.parametrize("target", ["cpu", "k210"])
def test_the_report_shows_every_step_and_keeps_names_as_text(target, tmp_path):
    model = onnx.load(DEMO / "model.onnx")
    model.graph.node[0].name = MARKUP
    options = {"target": target, "normalize": "0to1", "calibration": DEMO / "test/0", "float-layer": MARKUP}
    artifact = kiln.compile(model.SerializeToString(), options)
    page, report = Page(artifact.report(), tmp_path), json.loads(artifact.report("json"))

    assert MARKUP in page.text
    assert "marquee" not in page.tags
    assert "src" not in page.attributes
    assert page.tags.count("svg") >= 2
    assert page.tags.count("rect") >= len(report["buffers"])
    for item in report["steps"] + report["inputs"] + report["outputs"] + report["quantization"]["layers"]:
        assert item["name"] in page.text
        assert all(note in page.text for note in item.get("notes", []))
