"""The pages, as Chromium shows them."""

import json
import shutil
import subprocess

import pytest

from dpvp_jax import StoreRecommender
from gloie_jax import BasketRecommender

sync_api = pytest.importorskip("playwright.sync_api")

CHINESE = "兰州牛肉面"
MARKUP = '</svg><script>document.title="ran"</script><img src=x>{{7*7}}"&amp;'
LONG = "W" * 200


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def workdirs(browser, town, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    orders = town.copy()
    for column in ("store", "item"):
        favourites = orders[column].value_counts().index[:3]
        orders[column] = orders[column].replace(favourites, [CHINESE, MARKUP, LONG])
    orders.to_parquet(data := folder / "<i>订单.parquet")
    StoreRecommender.fit(data, model="dpvp_plus", epochs=2, workdir=folder / "stores")
    BasketRecommender.fit(data, model="vae", epochs=2, latents=4, workdir=folder / "baskets")
    models = ["history", "popularity"]
    StoreRecommender.compare(data, models=models, sweep="decay=0.5,1", workdir=folder / "study")
    return folder


@pytest.fixture
def page(browser):
    page = browser.new_page(offline=True)
    yield page
    page.close()


def card(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))


@pytest.mark.parametrize("name", ["stores", "baskets", "study"])
def test_names_stay_text_and_nothing_is_fetched_or_spills(page, workdirs, name):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address := (workdirs / name / "report.html").as_uri())
    assert (requests, complaints) == ([address], [])
    assert page.title().endswith("on <i>订单.parquet")
    assert page.locator("script, img").count() == 0
    labels = card(page, "The items in most orders").locator(".label").all_inner_texts()
    assert {CHINESE, MARKUP, LONG} <= set(labels)
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_bars_are_as_long_as_the_figures(page, workdirs):
    page.goto((workdirs / "stores/report.html").as_uri())
    metrics = json.loads((workdirs / "stores/metrics.json").read_text())
    models = {"dpvp_plus": metrics, **metrics["baselines"]}
    chart = card(page, "NDCG@10")
    figures = [
        models[name]["test"]["ndcg@10"] for name in chart.locator(".label").all_inner_texts()
    ]
    widths = [bar.bounding_box()["width"] for bar in chart.locator("rect").all()]
    assert chart.locator(".value").all_inner_texts() == [f"{figure:.4f}" for figure in figures]
    assert len(widths) == 3
    assert [w / widths[0] for w in widths] == pytest.approx([f / figures[0] for f in figures], 0.01)


def test_the_papers_pictures_are_drawn(page, workdirs):
    page.goto((workdirs / "stores/report.html").as_uri())
    gate = card(page, "Time gate").locator("td[style]").all_inner_texts()
    assert sum(map(float, gate)) == pytest.approx(4, abs=0.08)
    assert card(page, "Mean score by item and period").locator("td[style]").count() >= 4 * 4
    assert card(page, "NDCG@10 by period").locator("rect").count() == 4
    assert card(page, "Training loss").locator("circle").count() == 2
    page.goto((workdirs / "baskets/report.html").as_uri())
    histogram = card(page, "The decayed counts x, and the fitted Tweedie")
    assert histogram.locator("polyline").bounding_box()["height"] > 20
    page.goto((workdirs / "study/report.html").as_uri())
    sweep = card(page, "history: NDCG@10 by decay")
    assert (sweep.locator("circle").count(), sweep.locator(".ring").count()) == (4, 1)


def test_chinese_names_get_a_font_that_has_them(page, workdirs):
    if not shutil.which("fc-list") or not subprocess.check_output(["fc-list", ":lang=zh"]):
        pytest.skip("no font with Chinese characters is installed")
    page.goto((workdirs / "stores/report.html").as_uri())
    label = card(page, "The stores in most orders").get_by_title(CHINESE)
    pictures = {label.screenshot()}
    label.evaluate("(element, text) => element.textContent = text", CHINESE[::-1])
    assert label.screenshot() not in pictures  # Boxes for missing glyphs would look the same.
