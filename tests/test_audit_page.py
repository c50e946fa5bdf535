"""audit.html, in a real browser."""

import polars as pl
from test_audit import CorruptedDataset

from leitner.yolo.scoring.corrections import apply_decisions

MARKUP = "</script><img src=x onerror=alert(1)> 安全帽"
NAMES = [MARKUP, "=1+1", "@disc"]


def get_actions(page):
    return page.locator("#suspects .card").evaluate_all("cards => cards.map(card => card.dataset.action)")


def download_decisions(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download decisions").click()
    download.value.save_as(path)
    return path


def test_a_review_in_the_browser_ends_in_a_corrected_dataset(tmp_path, monkeypatch, open_page):
    dataset = CorruptedDataset(tmp_path, monkeypatch, names=NAMES)
    result = dataset.audit()
    kinds, table = [suspect.kind for suspect in result.suspects], pl.read_csv(result.suspects_csv)
    assert set(table["label"].drop_nulls()) - {MARKUP} <= {"'=1+1", "'@disc"}
    page = open_page(result.page)
    assert [page.locator(f"#suspects .{role}").count() for role in ("card", "current", "suggested")] == [4, 3, 3]

    for key in ("a", "d", "ArrowRight", "a", "k", "d", "k", "u", "Control+a"):
        page.keyboard.press(key)
    assert get_actions(page) == ["accept", "dismiss", "none", "accept"]
    page.reload()
    assert get_actions(page) == ["accept", "dismiss", "none", "accept"]
    page.keyboard.press("h")
    assert page.locator("#suspects g:visible").count() == 0

    page.select_option("#suspect-action", "none")
    assert page.locator(".card:visible").count() == 1
    page.keyboard.press("a")
    assert page.inner_text("#progress") == "1 of 4 shown, 3 accepted, 1 dismissed"
    page.select_option("#suspect-action", "")
    for class_id, name in enumerate(NAMES):
        expected = [any(entry.class_id == class_id for entry in s.get_annotations()) for s in result.suspects]
        if any(expected):
            page.select_option("#suspect-class", label=name)
            assert [card.is_visible() for card in page.locator(".card").all()] == expected
    page.select_option("#suspect-class", "")

    copy = apply_decisions(download_decisions(page, tmp_path / "first.json"), tmp_path / "first")
    assert (copy.added_count + copy.changed_count + copy.removed_count, copy.dismissed_count) == (3, 1)
    again = dataset.audit(data=copy.data)
    assert (again.suspects, again.dismissed_count) == ([], 1)

    # The reviewer overrides the suggested class of the missing label.
    page.select_option("#suspect-kind", "missing")
    card, class_id = (
        page.locator(".card:visible"),
        (result.suspects[kinds.index("missing")].suggestion.class_id + 1) % 3,
    )
    card.locator("select").focus()
    assert card.locator("option").all_inner_texts() == NAMES
    card.locator("select").select_option(str(class_id))
    page.keyboard.press("u")
    card.get_by_role("button", name="Accept").click()
    apply_decisions(download_decisions(page, tmp_path / "second.json"), tmp_path / "second")
    assert dataset.read_labels(tmp_path / "second")[dataset.stems["missing"]][-1].class_id == class_id

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.reload()  # the second audit has replaced the file
    assert "No label reaches that score" in page.inner_text("body")
    assert page.locator("#images tbody tr").count() == 12

    # A later review's file keeps the dismissals that its audit was given.
    page = open_page(dataset.audit(decisions=tmp_path / "first.json").page)
    page.keyboard.press("d")
    assert apply_decisions(download_decisions(page, tmp_path / "third.json"), tmp_path / "third").dismissed_count == 2
