"""The page, in headless Chromium."""

import json
import os
import shutil

import pytest
from PIL import Image

import rewarm
from tests.darknet.test_detect import spot_detector, spotted
from tests.torch7.building import saved, scene, smoother

webdriver = pytest.importorskip("selenium.webdriver")
Keys = webdriver.Keys

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
MARKUP = "<img src=x onerror=alert(1)>"
DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([new Uint8Array(arguments[1])], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true, cancelable: true}));
"""


def open_browser(profile):
    options = webdriver.ChromeOptions()
    options.binary_location, driver = shutil.which("chromium") or "", shutil.which("chromedriver")
    if not (options.binary_location and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium and chromedriver are not installed")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS.split(), "disable-sync", "disable-dev-shm-usage", *["no-sandbox"] * as_root):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={profile}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


class Page:
    def __init__(self, browser, client, downloads, width):
        self.browser, self.downloads, self.origin = browser, downloads, f"http://127.0.0.1:{client.port}"
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)})
        browser.get(self.origin)

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.browser, 60, 0.05).until(lambda _: condition())

    def find(self, selector):
        return self.until(lambda: self.browser.find_element("css selector", selector))

    def shows(self, text):
        return self.until(lambda: text in self.find("body").text)

    def press(self, *keys):
        webdriver.ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, selector):
        wanted = self.find(selector)
        for _ in range(20):
            if self.browser.switch_to.active_element == wanted:
                return
            self.press(Keys.TAB)
        pytest.fail(f"the keyboard does not reach {selector}")

    def downloaded(self, name):
        self.tab_to(f"a[download='{name}']")
        self.press(Keys.ENTER)
        self.until((self.downloads / name).exists)
        return self.downloads / name

    def assert_sound(self, width):
        """Nothing came from elsewhere, no script failed, and nothing sticks out sideways."""
        run = self.browser.execute_script
        loaded = run("return performance.getEntriesByType('resource').map((each) => each.name)")
        assert loaded and all(each.startswith(self.origin) for each in loaded)
        assert [each for each in self.browser.get_log("browser") if each["source"] != "network"] == []
        assert run("return document.documentElement.scrollWidth") <= width


def test_boxes_errors_and_the_threshold_by_keyboard(browser, serve, tmp_path):
    model = rewarm.load(*spot_detector(tmp_path), labels=["other", MARKUP])
    model.weights["layer1/biases"][4] = -19.5  # a score of 0.62
    page = Page(browser, serve(model, name=MARKUP, token="sesame"), tmp_path, 1200)
    page.shows("needs its token")
    page.press("sesame", Keys.ENTER)
    page.shows("Choose images")
    page.tab_to("#files")
    Image.fromarray(spotted(48, 64, (40, 12))).save(tmp_path / "cell.png")
    page.find("#files").send_keys(str(tmp_path / "cell.png"))
    page.shows("1 found")
    assert page.find("td").text == page.find("h1").text == MARKUP

    assert json.loads(page.downloaded("cell.json").read_text())["detections"][0]["box"] == [28, 3, 52, 21]
    with Image.open(page.downloaded("cell_boxes.png")) as drawn:
        zoom = drawn.width / 64
        assert max(drawn.getpixel((40 * zoom, 21 * zoom))[:3]) > 200 > max(drawn.getpixel((40 * zoom, 23 * zoom))[:3])
    page.tab_to("[name=threshold]")
    page.press(Keys.END)
    page.shows("0 found")

    browser.execute_script(DROP, MARKUP, list(b"no image"))
    page.shows("not a readable image")
    assert page.find("[data-state=failed] h2").text == MARKUP and not browser.find_elements("css selector", "img")
    page.assert_sound(1200)


def test_before_and_after_on_a_phone(browser, serve, tmp_path):
    for name in ("scale2.0x", "noise2_scale2.0x"):
        saved(tmp_path / f"{name}_model.t7", smoother(scale=2, depth=len(name) // 8))
    page = Page(browser, serve(tmp_path), tmp_path, 360)
    page.shows("Noise reduction")
    Image.fromarray(scene(40, 50)).save(tmp_path / "in.png")
    browser.execute_script(DROP, f"{'long' * 20}.png", list((tmp_path / "in.png").read_bytes()))
    page.shows("100 \N{MULTIPLICATION SIGN} 80")

    page.tab_to(".slider input")
    page.press(Keys.HOME)
    assert "100%" in page.find(".before").value_of_css_property("clip-path")
    page.find("[name=noise]").send_keys(Keys.END)
    page.find("[name=scale]").send_keys(Keys.CONTROL, "a", Keys.NULL, "1.5", Keys.TAB)
    page.shows("75 \N{MULTIPLICATION SIGN} 60")
    with rewarm.Upscaler(tmp_path, device="cpu", engine="torch") as upscaler:
        expected = upscaler.upscale(tmp_path / "in.png", scale=1.5, noise=2)
    assert Image.open(page.downloaded(f"{'long' * 20}_upscaled.png")).tobytes() == expected.tobytes()
    page.assert_sound(360)
