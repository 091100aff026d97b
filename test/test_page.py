"""The web page, in headless Chromium with a fake microphone."""

import os
import shutil

import numpy as np
import pytest
from conftest import FOLLOW_UPS, OPENINGS
from dummies import say
from playwright.sync_api import expect, sync_playwright
from serving import as_file, serving

from espnet_speechgpt.serve.service import Service

pytestmark = pytest.mark.xdist_group("talker")
CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
# Notes what reaches the loudspeaker.
LISTENER = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  window.played.push(...this.buffer.getChannelData(0));
  return start.call(this, when);
};
"""


@pytest.fixture(scope="module")
def served(talking):
    if not CHROMIUM and not os.environ.get("SPEECHGPT_NEEDS_CHROMIUM"):
        pytest.skip("no Chromium on the path")
    with serving(talking, "sesame") as running:
        yield running


@pytest.fixture(scope="module")
def browser(served, tmp_path_factory):
    voice = tmp_path_factory.mktemp("microphone") / "green.wav"
    voice.write_bytes(as_file(say("green", 5)))
    options = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={voice}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=options)


@pytest.fixture
def page(served, browser):
    """At its end, checks that the page asked nothing of other hosts, and broke nowhere."""
    with browser.new_context(http_credentials={"username": "me", "password": "sesame"}) as context:
        page, urls, faults = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.add_init_script(LISTENER)
        page.goto(served.url)
        yield page
    assert [url for url in urls if not url.startswith((served.url, "blob:", "data:"))] == []
    assert faults == []


def expect_chat(page, *messages):
    expect(page.locator("#chat [data-testid=user], #chat [data-testid=bot]")).to_have_text(messages)


def upload(page, data):
    file = {"name": "question.wav", "mimeType": "audio/wav", "buffer": data}
    page.locator("#controls input").set_input_files(file)


def test_typing_uploading_examples_and_clearing(page, talking):
    page.get_by_label("Voice").click()
    page.get_by_role("option", name="ann").click()
    page.get_by_label("Question").fill("red")
    page.get_by_role("button", name="Send").click()
    expect_chat(page, "red", OPENINGS["red"])
    expect(page.get_by_label("Question")).to_have_value("")
    expected = talking.chat("red", voice="ann").audio
    page.wait_for_function("count => window.played.length >= count", arg=len(expected))
    np.testing.assert_allclose(page.evaluate("window.played"), expected, atol=2e-4)

    upload(page, b"not audio")
    expect(page.get_by_text("not readable as audio")).to_be_visible()
    upload(page, as_file(say("black")))
    expect_chat(page, "red", OPENINGS["red"], "black", FOLLOW_UPS["red"])

    page.get_by_role("button", name="Clear", exact=True).click()
    expect_chat(page)
    page.get_by_role("button", name="green").click()
    expect_chat(page, "green", OPENINGS["green"])
    page.get_by_role("button", name="<b>*red*</b>").click()
    expect(page.locator("#chat [data-testid=user]")).to_have_text(["green", "<b>*red*</b>"])


def test_talking_into_the_microphone(page, monkeypatch):
    clips, honest = [], Service.audio
    monkeypatch.setattr(Service, "audio", lambda *given: clips.append(honest(*given)) or clips[-1])
    page.get_by_role("button", name="Talk").click()
    expect(page.locator("#controls .status")).to_have_text("Listening")
    page.wait_for_timeout(1000)
    page.get_by_role("button", name="Stop and send").click()
    expect(page.locator("#chat [data-testid=user]")).to_contain_text("green")
    expect(page.locator("#chat [data-testid=bot]")).to_have_count(1)
    page.wait_for_function("window.played.length > 0")
    (clip,) = clips
    hertz = np.abs(np.fft.rfft(clip)).argmax() * 16000 / len(clip)
    assert hertz == pytest.approx(1100, abs=10)
