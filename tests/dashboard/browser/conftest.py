import shutil
from contextlib import closing
from pathlib import Path

import pytest

from live import PATIENCE_S, Live

SESSIONS = {"review": {"command": "cat"}, "renamed": {"id": "old-name", "command": "cat"}}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
AXE = Path(__file__).parents[3] / ".tools/axe/node_modules/axe-core/axe.min.js"
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 720}
_SERIOUS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    const found = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    const excess = document.documentElement.scrollWidth - document.documentElement.clientWidth;
    return [
        ...found.map(({ id, nodes: [one] }) => `${id}: ${one.html} ${one.failureSummary}`),
        ...(excess > 0 ? [`the page is ${excess} px too wide`] : []),
    ];
}"""


# No longer than a module: while it lives, Playwright keeps an asyncio loop running in this thread.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    # The headless shell is the same engine without the windows, which cost a third of the time.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    playwright.expect.set_options(timeout=PATIENCE_S * 1000)
    with (
        playwright.sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=chromium, args=QUIET)) as launched,
    ):
        yield launched


class Site:
    """A real `schedsup run --listen`."""

    def __init__(self, live, entries, tables):
        live.configure(*entries, **{"sessions": SESSIONS} | tables)
        self.live = live
        ready = live.start("--listen", "127.0.0.1:0").expect("ready")
        self.url = f"http://{ready['listen']}/dash/"
        self.credential = (live.state_dir / "dashboard-token").read_text().strip()
        self.bearer = (live.state_dir / "token").read_text().strip()


@pytest.fixture(scope="module")
def site(browser, request, tmp_path_factory):
    """It has the module's ENTRIES, and its TABLES if it has any."""
    with closing(Live(tmp_path_factory.mktemp("site"))) as live:
        yield Site(live, request.module.ENTRIES, getattr(request.module, "TABLES", {}))


class Tab:
    """A page that keeps every console error, and every answer that its scripts are given."""

    def __init__(self, context, site):
        self.site, self.page = site, context.new_page()
        self.errors, self.answers, self.expected_errors = [], [], []
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.expose_function("keep", lambda text: self.answers.append(text))
        self.page.add_init_script("""{
            const real = fetch;
            window.fetch = async (...request) => {
                const response = await real(...request);
                await keep([...response.headers] + await response.clone().text());
                return response;
            };
        }""")

    def open(self, route=""):
        self.page.goto(f"{self.site.url}#/{route}")
        return self.page

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def sign_in(self, credential=None):
        self.page.get_by_label("Credential").fill(credential or self.site.credential)
        self.press("Sign in")

    def check_accessibility(self, *looks):
        """The page as it stands has nothing serious in axe-core, and does not scroll sideways."""
        if not AXE.exists():
            pytest.skip("axe-core is not installed: run `make tools`")
        page, size = self.page, self.page.viewport_size
        if not page.evaluate("'axe' in window"):
            page.evaluate(AXE.read_text())  # the page's CSP forbids a script element
        for scheme, screen in looks or [("light", DESKTOP), ("dark", PHONE)]:
            page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            page.set_viewport_size(screen)
            page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
            assert page.evaluate(_SERIOUS) == [], (page.url, scheme, screen)
        page.emulate_media(color_scheme="light")
        page.set_viewport_size(size)


@pytest.fixture
def visitor(browser, site):
    with closing(browser.new_context(timezone_id="UTC")) as context:
        tab = Tab(context, site)
        yield tab
    # Chromium reports a breach of the CSP on the console too.
    assert [e for e in tab.errors if not any(text in e for text in tab.expected_errors)] == []
    assert tab.answers
    assert not any(site.bearer in answer for answer in tab.answers)


@pytest.fixture
def tab(visitor):
    visitor.open()
    visitor.sign_in()
    visitor.page.get_by_role("table", name="Schedules").wait_for()
    return visitor
