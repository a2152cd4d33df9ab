import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("amxsmall/**/README.md")])
GUIDE = sorted(ROOT.glob("docs/guide/*.md"))


def place(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    """In a code block, a comment looks like a heading and an indexed call like a link."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def links(text):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", text)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def words_in(path):
    return re.findall(r"\w+", path.read_text(encoding="utf-8"))


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=place)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(prose(page)) if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", GUIDE, ids=place)
def test_the_names_in_a_step_of_the_guide_are_in_the_files_that_it_links_to(page):
    """A step may also name what is in the chapter's own script."""
    missing, scripts = [], [link for link in links(prose(page)) if re.search(r"/examples/.*\.py$", link)]
    for step in re.findall(r"^\d+\. .*(?:\n +\S.*)*", prose(page), re.M):
        if sources := [link for link in links(step) if link.endswith((".py", ".c", ".h"))]:
            words = {word for link in sources + scripts for word in words_in(page.parent / link)}
            names = re.findall(r"(?<!\[)`([\w.]+)`", step)
            missing += [name for name in names if not words.issuperset(name.split("."))]
    assert missing == []


def test_the_guide_lists_every_chapter():
    chapters = {page.name for page in GUIDE} - {"README.md"}
    assert chapters and chapters <= set(links(prose(ROOT / "docs/guide/README.md")))


def test_the_python_page_gives_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S
    ):
        exec(code, names)
    assert names["model"].predict(["No parcel yet."]).tolist() == ["delivery"]
    assert names["weight"].data.round(2).tolist() == [[2], [3]]
