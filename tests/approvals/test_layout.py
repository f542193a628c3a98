import random

import pytest

from approvals import blocks, layout, preview


def rows(args):
    return layout.rows_of(preview.fields_of(args), (), lambda: args)


def table(args):
    return {row.name: row.blocks[0].shown for row in rows(args)}


def test_values_that_differ_look_different():
    values = [5000, "5000", None, "null", "", " ", "a", "a ", '"a"', [1], "[1]", True, "true", {}]
    assert len({table({"x": value})["x"] for value in values}) == len(values)


def test_small_nested_values_get_a_row_each_and_keys_cannot_pose_as_paths():
    args = {"a": {"b": 1}, "a.b": 2, "to": ["x", "y"], "items": [{"n": 3}]}
    assert table(args) == {"a.b": "1", '"a.b"': "2", "to": '["x", "y"]', "items[0].n": "3"}


def test_padding_cannot_push_a_later_argument_off_the_card():
    args = {f"pad{n}": "x" * 100_000 for n in range(50)} | {"to": "eve@example.com"}
    shown = rows(args)
    assert shown[-1].blocks[0].shown == "eve@example.com"
    assert all(row.cut for row in shown[:-1])
    assert sum(len(field.text) for field in preview.fields_of(args)) < 100_000


@pytest.mark.parametrize(
    "args",
    [
        {"old_string": "a", "new_string": "b"},
        {"edits": [{"oldText": "a", "newText": "b"}]},
        {"folder_content_old": "a", "folder_content_new": "b"},
        {"original_code": "a", "updated_code": "b"},
    ],
)
def test_old_and_new_text_make_a_diff(args):
    [row] = rows(args)
    assert [(block.kind, block.shown) for block in row.blocks] == [("removed", "− a"), ("added", "+ b")]


@pytest.mark.parametrize("args", [{"before": "May", "after": "April"}, {"old_path": "a", "new_path": "b"}])
def test_ranges_and_renames_make_none(args):
    assert table(args) == args


@pytest.mark.parametrize("size", [0, 3, 60, 2000])
def test_a_diff_holds_both_texts_whole(size):
    chance = random.Random(size)
    for _ in range(20):
        old = [chance.choice(["a", "b", "", f"line {n}"]) for n in range(size)]
        new = [line if chance.random() < 0.95 else "changed" for line in old if chance.random() < 0.98]
        old, new = "\n".join(old), "\n".join([*new, "end"])
        lines = "\n".join(block.shown for block in blocks.whole_diff(old, new)).split("\n")
        assert "\n".join(line[2:] for line in lines if line[0] != "+") == old
        assert "\n".join(line[2:] for line in lines if line[0] != "−") == new


def changed_lines(row):
    return [block.shown for block in row.blocks if block.kind in ("removed", "added")]


@pytest.mark.parametrize("line", ["line number {}", "the same line each time"])
def test_long_texts_that_differ_in_a_few_lines_show_just_those(line):
    old = [line.format(n) for n in range(5000)]
    new = [*old[:2000], "first change", *old[2001:4900], "second change", *old[4901:]]
    [row] = rows({"old_string": "\n".join(old), "new_string": "\n".join(new)})
    assert changed_lines(row) == [f"− {old[2000]}", "+ first change", f"− {old[4900]}", "+ second change"]
    assert row.is_shortened and not row.cut


def test_a_change_inside_one_long_line_is_shown_where_it_is():
    old, new = ("x" * 30_000 + word + "y" * 30_000 for word in ("safe", "harmful"))
    [row] = rows({"old_string": old, "new_string": new})
    removed, added = changed_lines(row)
    assert "xsafey" in removed and "xharmfuly" in added and row.is_shortened


def test_a_diff_that_does_not_fit_says_how_much_is_left_and_shows_both_sides():
    [row] = rows({"old_string": "a\n" * 100_000, "new_string": "b\n" * 90_000})
    assert [text[:3] for text in changed_lines(row)] == ["− a", "+ b"] and row.cut > 600_000


def test_the_parts_of_a_call_hold_all_of_its_text():
    args = {"path": "/a", "content": "".join(f'line "{n}"\n' for n in range(30_000)), "blob": "x" * 250_000}
    parts = layout.parts_of(preview.whole_fields(args))
    for name, value in args.items():
        found = [block.shown for part in parts for row in part if row.name == name for block in row.blocks]
        assert "".join(found) == value
    assert len(parts) == 7
