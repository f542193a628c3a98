import random

import pytest

from approvals import layout, preview


def rows(args):
    return layout.rows_of(preview.fields_of(args))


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
        blocks = list(layout.diff(old, new))
        lines = "\n".join(text for block in blocks for text in (block.shown, block.folded) if text).split(
            "\n"
        )
        assert "\n".join(line[2:] for line in lines if line[0] != "+") == old
        assert "\n".join(line[2:] for line in lines if line[0] != "−") == new
